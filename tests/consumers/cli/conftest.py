import shlex
import sys

import pytest

from eddywatch.consumers.cli import main


@pytest.fixture
def eddywatch(monkeypatch, tmp_path, capsys):
    """Runs a command in a scratch folder. Gives its exit status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def eddywatch(command):
        monkeypatch.setattr(sys, "argv", ["eddywatch", *shlex.split(command)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return (
            (1, out, err + stop.value.code)
            if isinstance(stop.value.code, str)
            else (stop.value.code, out, err)
        )

    return eddywatch
