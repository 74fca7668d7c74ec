"""One training step, however the model is laid out over the ranks. Start at `engine.py`."""
