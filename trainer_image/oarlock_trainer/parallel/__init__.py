"""Pipeline and tensor parallelism: which part of the model a rank holds, and how it comes by it."""
