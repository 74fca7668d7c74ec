"""`oarlock run`: the operator's decisions and the agent, with processes in the place of pods."""
