"""An attempt from start to end. `lifecycle` has the stages, and `starting`, `watching` and `stopping` one each."""
