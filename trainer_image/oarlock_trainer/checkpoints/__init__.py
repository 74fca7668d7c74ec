"""Saving, keeping and resuming. The loop uses `checkpointer`; `manifest`, `files` and `store` need no torch."""
