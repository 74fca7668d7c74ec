"""All contact with DeepSpeed. `tests/trainer/test_deepspeed_adapter.py` guards the names that are patched here."""
