"""Imported once by the harness's fork server, so that no rank has to import anything."""

import os

os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # As in the standby: a process that has started CUDA cannot fork.

from oarlock_trainer import warm

warm.preload(int(os.environ.get("OARLOCK_TEST_GPUS", "0")), ("llama", "gpt2", "t5"), lora=True)
