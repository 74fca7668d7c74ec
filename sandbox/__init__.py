"""Real parts to try Oarlock on: a Kubernetes cluster, agents and ranks. The demo, benchmarks and tests all use it."""
