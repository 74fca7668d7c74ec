"""The TrainingJob API: the one source of the CRD, its rules and the reference page."""
