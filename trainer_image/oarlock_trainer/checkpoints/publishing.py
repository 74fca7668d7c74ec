"""`checkpoint.publish`: a copy of a volume's final/ in a bucket. A model that is there already stays."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from oarlock.formats import files
from oarlock.formats.bucket.store import BucketStore
from oarlock.formats.errors import InvalidConfig
from oarlock.formats.manifest import Completion
from oarlock.formats.objects.path import BucketPath
from oarlock.formats.store import Location, Superseded


def prepare(target: BucketPath) -> None:
    """Before step 1. From here on, no earlier attempt can publish."""
    store = BucketStore(target)
    store.prove()
    if store.history():
        raise InvalidConfig(f"checkpoint.publish.url: {target} holds the checkpoints of another job. Name another URL.")
    store.take().sweep()


def publish(final: Path, target: BucketPath, check_current: Callable[[], None]) -> Location:
    """`check_current` is that of the volume, which says who is the newest attempt."""
    store, record = BucketStore(target), Completion.read(final)
    if (there := store.model()) and there.record.files == record.files and not any(store.changes_to(there)):
        return there.folder
    # Its owner may have edited a file since the export.
    record = record.model_copy(update={"files": {name: files.measure(final / name) for name in record.files}})
    while True:
        writer = store.take()
        check_current()
        with contextlib.suppress(Superseded):
            return writer.publish(final, record, keep_earlier=True)
