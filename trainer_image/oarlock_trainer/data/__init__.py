"""From the user's files to each rank's batches: sources, readers, rows, encoding, cache, order, batches."""
