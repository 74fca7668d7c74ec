"""Which pods the job has, where they go, and how many of them train."""
