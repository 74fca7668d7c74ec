"""Small checkpoints and models in either kind of store, through the interface alone."""

import tempfile
from pathlib import Path

from oarlock.formats import files
from oarlock.formats.bucket import parts
from oarlock.formats.manifest import Completion
from tests.trainer.checkpoints.builders import FINGERPRINT, manifest


def commit(writer, step):
    draft = writer.begin(step)
    written = {"shard.pt": writer.write(draft, "shard.pt", lambda sink: sink.write(f"step {step}".encode()))}
    return writer.commit(draft, manifest(step, writer.number, files=written))


def publish(writer, step):
    with tempfile.TemporaryDirectory() as disk:
        draft = writer.begin_model(Path(disk))
        for name in ("model.bin", "adapter/é #%?.bin"):
            files.write_pieces(draft / name, [f"model {step}".encode()])
        listed = {name: files.measure(draft / name) for name in files.files_under(draft)}
        return writer.publish(draft, Completion(step=step, writer=writer.number, fingerprint=FINGERPRINT, files=listed))


def shard_of(entry):
    if isinstance(entry.folder, Path):
        return (entry.folder / "shard.pt").read_bytes().decode()
    return b"".join(parts.in_order(parts.of_file(entry.folder, "shard.pt", entry.manifest.files["shard.pt"]))).decode()


def visible(store):
    """What a reader gets."""
    model = store.model()
    return [shard_of(entry) for entry in store.history()], model and (model.folder / "model.bin").read_bytes().decode()


def stored(root):
    """Every file or object, but for the store's own records."""
    names = files.files_under(root) if isinstance(root, Path) else root.walk()
    return {name for name in names if not name.startswith((".oarlock/writers/", ".oarlock/log/", ".oarlock/probe"))}


def put(path, content=b"theirs"):
    if isinstance(path, Path):
        path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path
