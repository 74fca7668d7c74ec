"""The job as a whole: its phase, the spec that it runs, its deadlines and its volume."""
