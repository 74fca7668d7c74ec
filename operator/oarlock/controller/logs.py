"""One JSON object a line. Lines about a job carry its namespace and name."""

import logging

from pythonjsonlogger.json import JsonFormatter


def configure(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter("{levelname}{name}{message}", style="{", timestamp=True))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("oarlock").setLevel(level.upper())
