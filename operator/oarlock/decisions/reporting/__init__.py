"""What the status tells the user: progress, goodput, stragglers and the message."""
