"""All of the operator's I/O: it observes, stores the decided status, and then acts."""
