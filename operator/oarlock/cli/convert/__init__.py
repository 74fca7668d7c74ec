"""`oarlock convert`: from Kubeflow's jobs to TrainingJobs."""
