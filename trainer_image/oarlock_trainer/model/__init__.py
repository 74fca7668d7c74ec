"""The model: its files, config and tokenizer, how a rank builds it, and its export."""
