"""The documented name for reading a volume's checkpoints without torch."""

from oarlock.formats.folder import history

__all__ = ["history"]
