"""Pure builders of the Kubernetes objects that a job needs."""
