"""What the trainer stores, and the settings that it resolves. The command line shares it, so it needs no torch."""
