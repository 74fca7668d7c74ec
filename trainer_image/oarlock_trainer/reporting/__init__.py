"""What a run tells of itself: the log, metrics, trackers and profiles."""
