import sys

import pytest

from counterfoil.cli import main


@pytest.fixture
def counterfoil(monkeypatch, capsys):
    """Runs the command line in this process, and gives its exit code and what it printed."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["counterfoil", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, capsys.readouterr().out

    return run
