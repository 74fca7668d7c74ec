"""The documented name for reading a volume's checkpoints without torch."""

from oarlock.formats.store import history

__all__ = ["history"]
