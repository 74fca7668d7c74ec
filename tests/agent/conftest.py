import contextlib
import os
import sys

import pytest

from sandbox.agents import Agent
from sandbox.kubernetes import tools
from sandbox.kubernetes.system import SandboxError


@pytest.fixture(scope="session")
def python(request):
    """The agent's: the oldest that it supports, unless a test asks for another."""
    if getattr(request, "param", "3.8") == "this":
        return sys.executable
    try:
        tools.install_from_conda_forge(tools.OLDEST_PYTHON)
    except SandboxError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    return tools.OLDEST_PYTHON / "bin/python3.8"


@pytest.fixture
def start(python, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            contextlib.closing(Agent(python, tmp_path_factory.mktemp("agent"), **options))
        )


@pytest.fixture
def agent(start):
    return start()
