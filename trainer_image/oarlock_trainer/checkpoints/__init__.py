"""Saving, keeping and resuming. Start at `checkpointer`. What lies on the volume is in `oarlock.formats`."""
