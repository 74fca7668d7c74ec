"""A run in a bucket. Start at `store`."""
