"""The loop, and what it judges a run by."""
