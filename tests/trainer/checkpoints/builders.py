"""Small checkpoints on a real folder, made by the store itself and without torch."""

from pathlib import Path

from oarlock.formats import files
from oarlock.formats.folder import history
from oarlock.formats.manifest import Completion, Layout, Manifest
from oarlock.formats.store import Entry

FINGERPRINT = {"seed": 0}


def manifest(step, writer=1, **fields):
    defaults = {
        "samples": 8 * step,
        "fingerprint": FINGERPRINT,
        "files": {},
        "layout": Layout(data=1, pipeline=1, tensor=1, zero_stage=2),
        "precision": "fp32",
        "optimizer": "Adam",
        "has_all_parameters": True,
        "state": {},
        "saved_at": 0,
    }
    return Manifest(step=step, writer=writer, **defaults | fields)


def entry(step, writer=1, **fields):
    return Entry(Path(f"step-{step:06d}-w{writer}"), writer, step, manifest(step, writer, **fields))


def fill(draft, text):
    return {"shard.pt": files.write_durably(draft / "shard.pt", lambda sink: sink.write(text.encode()))}


def commit(writer, step, **fields):
    draft = writer.begin()
    return writer.commit(draft, manifest(step, writer.number, files=fill(draft, f"step {step}"), **fields))


def publish(writer, step):
    draft = writer.begin()
    records = fill(draft, f"model {step}")
    writer.publish(draft, Completion(step=step, writer=writer.number, fingerprint=FINGERPRINT, files=records))


def steps(root):
    """Of the committed checkpoints, newest first."""
    return [entry.step for entry in history(root)]


def contents(root):
    return {name: (root / name).read_bytes() for name in files.files_under(root)}


def debris(root):
    return list((root / ".oarlock/scratch").iterdir())


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
