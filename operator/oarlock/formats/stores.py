"""The store at a path or a URL."""

from pathlib import Path

from oarlock.formats.bucket.store import BucketStore
from oarlock.formats.folder import FolderStore
from oarlock.formats.store import Location, Store


def at(root: Location) -> Store:
    return FolderStore(root) if isinstance(root, Path) else BucketStore(root)
