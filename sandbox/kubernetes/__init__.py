"""A real three-node Kubernetes cluster in private Linux namespaces. docs/development.md is its manual."""
