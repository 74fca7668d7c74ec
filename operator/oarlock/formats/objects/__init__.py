"""Requests to object storage: S3 and its compatibles, Google Cloud Storage, and Azure Blob Storage. Start at `path`."""
