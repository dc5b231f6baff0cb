import json

import pytest

from aot.cli import main


@pytest.fixture
def cli(capsys):
    """Runs a command in this process. Gives its JSON, with its `status` and `stderr`."""

    def cli(project, *args, text=False):
        capsys.readouterr()
        status = main([*map(str, args), "--store", str(project.store), *["--json"] * (not text)])
        output = capsys.readouterr()
        report = {"text": output.out} if text else json.loads(output.out)
        return {**report, "status": status, "stderr": output.err}

    return cli
