"""Oarlock: a Kubernetes operator for distributed training."""
