"""What a step computes, the fast ways to compute it, and their proofs against the plain way."""
