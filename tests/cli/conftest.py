"""Running the commands in this process, as the shell would."""

import io
import json
import os
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import pytest

from counterfoil.cli import main


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def refusal(self):
        """The one line of a command that failed."""
        assert (self.code, self.out) == (1, "")
        [line] = self.err.splitlines()
        assert line.startswith("counterfoil: ")
        return line


@pytest.fixture
def cli(monkeypatch, tmp_path):
    """Runs a command in an empty folder. Loading an app changes `sys.path`, which is put back."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr("counterfoil.worker.logs.configure", lambda *level: None)
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delitem(os.environ, name, raising=False)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["counterfoil", *map(str, words)])
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
            main()
        if isinstance(code := ended.value.code, str):
            return Ran(1, out.getvalue(), f"{err.getvalue()}{code}\n")
        return Ran(code, out.getvalue(), err.getvalue())

    return run
