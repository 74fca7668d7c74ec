"""What the operator tells Prometheus. docs/metrics.md lists every metric."""
