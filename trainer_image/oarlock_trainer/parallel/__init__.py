"""The arithmetic of pipeline and tensor parallelism: which rank holds which part of the model."""
