import json

import pytest

from aot.cli import main
from aot.metrics import flush, reporter


@pytest.fixture
def command(project, url, monkeypatch, capsys):
    """Runs a command, once this process's own calls are reported."""
    monkeypatch.setenv("AOT_METRICS_URL", f"{url}&interval=3600")
    monkeypatch.setattr(reporter, "_reporters", {})
    monkeypatch.setattr(reporter, "_install_hooks", lambda: None)

    def command(*args, text=False):
        assert flush(60)
        capsys.readouterr()
        status = main([*args, "--store", str(project.store), *["--json"] * (not text)])
        out = capsys.readouterr().out
        return status, out if text else json.loads(out)

    return command
