"""`checkpoint.publish`: a copy of a volume's final/ in a bucket. A model that is there already stays."""

from collections.abc import Callable
from pathlib import Path

from oarlock.formats import files
from oarlock.formats.bucket.store import BucketStore
from oarlock.formats.manifest import Completion
from oarlock.formats.objects.path import BucketPath
from oarlock.formats.store import Attempt, Location


def prepare(target: BucketPath, attempt: Attempt | None) -> None:
    """Before step 1. From here on, no earlier attempt can publish."""
    store = BucketStore(target)
    store.prove()
    store.take(attempt, only_copies=True).sweep()


def publish(final: Path, target: BucketPath, attempt: Attempt | None, check_current: Callable[[], None]) -> Location:
    """`check_current` is that of the volume, which says who is the newest attempt."""
    store, record = BucketStore(target), Completion.read(final)
    if (there := store.model()) and there.record.files == record.files and not any(store.changes_to(there)):
        return there.folder
    # Its owner may have edited a file since the export.
    record = record.model_copy(update={"files": {name: files.measure(final / name) for name in record.files}})
    writer = store.take(attempt, only_copies=True)
    check_current()
    return writer.publish(final, record, keep_earlier=True)
