import json
import sys
from dataclasses import dataclass

import pytest

from oarlock.cli import app


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def oarlock(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, in tmp_path. An exception that would be a traceback fails the test."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["oarlock", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            app.main()
        return Result(ended.value.code, *capsys.readouterr())

    return run
