"""What is done about a failure, once its attempt has ended."""
