"""Which run a job is: what it trains on, and whether the volume holds the same run, finished or not."""
