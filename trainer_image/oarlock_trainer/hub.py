"""A model's or tokenizer's files: a folder in the pod, or a download from the hub that the job makes once."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors

from oarlock_trainer import activity
from oarlock_trainer.errors import InvalidConfig, one_line

_SMALL_FILES = ("*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.spm")
# In order of preference. Many repositories hold the same weights in several formats.
_WEIGHTS = ("model*.safetensors", "*.safetensors", "pytorch_model*.bin")
_COMPLETE = ".complete"


def fetch(field: str, name: str, revision: str, caches: Path, weights: bool) -> Path:
    if os.path.isdir(name):
        return Path(name).absolute()
    if name.startswith(("/", ".")) or name.count("/") > 1:
        raise InvalidConfig(f"{field}: the pod has no folder {name}. Is its volume in spec.mounts?")
    folder = caches / re.sub(r"[^\w.-]", "--", f"{'model' if weights else 'tokenizer'}-{name}-{revision}")
    if (folder / _COMPLETE).exists():  # So a restart needs no hub, and a branch that moves cannot change the run.
        return folder
    with explained(field, name), activity.watch(f"Downloading {name}"):
        if huggingface_hub.is_offline_mode():
            return Path(huggingface_hub.hf_hub_download(name, "config.json", revision=revision)).parent
        info = huggingface_hub.model_info(name, revision=revision)
        names = [file.rfilename for file in info.siblings or [] if "/" not in file.rfilename]
        wanted = [file for pattern in _SMALL_FILES for file in fnmatch.filter(names, pattern)]
        if weights:
            found = next(filter(None, (fnmatch.filter(names, pattern) for pattern in _WEIGHTS)), None)
            if not found:
                raise InvalidConfig(f"{field}: {name} has no weights in safetensors or PyTorch format")
            wanted += found
        huggingface_hub.snapshot_download(name, revision=info.sha, local_dir=folder, allow_patterns=wanted)
    (folder / _COMPLETE).write_text(f"{info.sha}\n")
    return folder


@contextlib.contextmanager
def explained(field: str, name: str) -> Iterator[None]:
    """A refusal by the hub fails the job. A hub that cannot be reached ends only the attempt."""
    try:
        yield
    except errors.GatedRepoError:
        raise InvalidConfig(
            f"{field}: {name} is gated. Accept its terms on the hub, and give that account's HF_TOKEN in spec.env."
        ) from None
    except errors.RevisionNotFoundError:
        raise InvalidConfig(f"{field}: {name} has no such revision") from None
    except errors.HFValidationError as error:
        raise InvalidConfig(f"{field}: {name} is neither a folder nor a hub name: {one_line(error)}") from None
    except errors.LocalEntryNotFoundError:
        if not huggingface_hub.is_offline_mode():
            raise
        raise InvalidConfig(f"{field}: {name} is not in the local cache, and HF_HUB_OFFLINE is set") from None
    except errors.HfHubHTTPError as error:
        if error.response.status_code not in (401, 403, 404):
            raise
        raise InvalidConfig(
            f"{field}: {name} was not found on the hub (HTTP {error.response.status_code}). "
            "Check the name. A private one needs HF_TOKEN in spec.env."
        ) from None
