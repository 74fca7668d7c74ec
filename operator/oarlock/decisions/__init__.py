"""Pure decisions, a policy to a file. `decide` is the way in."""
