"""All contact with DeepSpeed. `tests/trainer/test_deepspeed_adapter.py` guards the names that are patched here."""

import importlib
import sys

# DeepSpeed imports MLflow for its autotuner, if it can. That would be a seventh of every start.
if "mlflow" not in sys.modules:
    sys.modules["mlflow"] = None  # type: ignore[assignment]
    try:
        importlib.import_module("deepspeed")
    finally:
        del sys.modules["mlflow"]
