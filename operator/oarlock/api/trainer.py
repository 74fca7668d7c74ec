"""`spec.trainer`: what the built-in trainer trains, and how."""

from pydantic import ConfigDict

from oarlock.api.base import ApiModel


class Trainer(ApiModel):
    """Train with the built-in DeepSpeed trainer. Set exactly one of command and trainer."""

    model_config = ConfigDict(extra="allow")
    stores_defaults = False
