"""What an offline run of Weights & Biases leaves for `wandb sync` to upload."""


def wandb_records(root, kind):
    """Those of one kind, such as run, history or artifact, from all attempts and oldest first."""
    from wandb.proto.wandb_internal_pb2 import Record

    paths = sorted(root.glob("wandb/offline-run-*/*.wandb"))
    records = [Record.FromString(data) for path in paths for data in _log_records(path.read_bytes())]
    return [getattr(record, kind) for record in records if record.HasField(kind)]


def _log_records(data):
    """A run's file is a LevelDB log after 7 bytes of header: records, in fragments that stay inside 32 KiB blocks."""
    at, record = 7, b""
    while at + 7 <= len(data):
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        record += data[at + 7 : at + 7 + length]
        at += 7 + length
        at += -at % 2**15 if -at % 2**15 < 7 else 0
        if kind in (1, 4):  # A whole record, or its last fragment.
            yield record
            record = b""
