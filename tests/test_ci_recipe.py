"""The workflow in `deploy/ci`: its syntax, who gets its secrets, and its commands, run for real."""

import json
import os
import re
import sys
from importlib.metadata import metadata
from pathlib import Path

import pytest
import yaml
from projects import ROOT, python, run
from services import program
from system_programs import need

from aot.store import open_store, tags

FILE = ROOT / "deploy/ci/github-actions.yaml"
WORKFLOW = yaml.safe_load(FILE.read_text())
JOBS = WORKFLOW["jobs"]
SERVE = """
    import sys, numpy as np, aot
    for dtype in sys.argv[2:]:
        x, y = np.full(4, 10, dtype), np.zeros(4, dtype)
        try:
            aot.open(sys.argv[1])["shift"](x, y)
            print(y[0])
        except aot.NoVariantError:
            print("missed")
"""


def run_job(name, folder, context):
    """Run a job's commands as GitHub would, with this environment for its installs and actions.

    Return the name and output of the step that failed, if any. Outputs are added to `context`.
    """

    def expand(text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda match: str(context[match[1]]), text)

    job, outputs = JOBS[name], folder / "outputs"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for step in job["steps"]:
        if "run" not in step or step["name"] == "Install":
            continue
        env = {**WORKFLOW["env"], **job.get("env", {}), **step.get("env", {})}
        env = {key: expand(value) for key, value in env.items()}
        outputs.write_text("")
        shell = "bash", "-eo", "pipefail", "-c", step["run"]
        done = run(shell, cwd=folder, PATH=path, GITHUB_OUTPUT=outputs, **env)
        if done.returncode:
            return step["name"], done.stdout + done.stderr
        for key, value in (line.split("=") for line in outputs.read_text().splitlines()):
            context[f"steps.{step['id']}.outputs.{key}"] = value
    for key, value in job.get("outputs", {}).items():
        context[f"needs.{name}.outputs.{key}"] = expand(value)
    return None


@pytest.mark.full
def test_actionlint_accepts_the_workflow_and_its_extras_exist(tmp_path):
    done = run([program("actionlint"), FILE])
    assert (done.returncode, done.stdout) == (0, "")
    (tmp_path / "typo.yaml").write_text(FILE.read_text().replace("needs.build.", "needs.built."))
    assert "built" in run([program("actionlint"), tmp_path / "typo.yaml"]).stdout
    extras = ",".join(re.findall(r"cute-aot\[(.*?)\]", FILE.read_text())).split(",")
    assert set(extras) <= set(metadata("cute-aot").get_all("Provides-Extra"))


def test_a_pull_request_gets_no_secret_and_the_key_meets_no_code_of_the_repository():
    # YAML reads the key `on` as true.
    assert WORKFLOW[True] == {"pull_request": None, "push": {"branches": ["main"]}}
    shared = {key: value for key, value in WORKFLOW.items() if key not in ("jobs", True)}
    exposed = json.dumps([shared, JOBS["pull-request"]])
    assert not re.search(r"secrets|write|environment|self-hosted", exposed)
    assert JOBS["build"]["if"] == "github.event_name == 'push'"
    # A job with no condition is skipped if one that it needs was skipped, or failed.
    rest = {name: job for name, job in JOBS.items() if name not in ("pull-request", "build")}
    assert all("build" in job["needs"] and "if" not in job for job in rest.values())
    assert "check" in JOBS["promote"]["needs"]
    assert [name for name, job in JOBS.items() if "SIGNING_KEY" in json.dumps(job)] == ["promote"]
    assert not re.search(r"checkout|cache|aot (build|verify)", json.dumps(JOBS["promote"]))


def test_a_lasting_runner_installs_afresh_and_main_fills_the_cache_of_pull_requests():
    (install,) = (step["run"] for step in JOBS["check"]["steps"] if step.get("name") == "Install")
    assert install.startswith("python -m venv --clear") and "$GITHUB_PATH" in install
    assert "if" not in JOBS["pull-request"] and "actions/cache" in json.dumps(JOBS["pull-request"])


def test_the_commands_promote_a_signed_release_and_stop_at_a_gap(project, url):
    project.edit("shift.yaml", ", float64]", "]")
    project.write("references.py", "def shift(x):\n    return 2 * x + 1\n")
    project.append("shift.yaml", "reference: references.py:shift\n")
    (project.root / "manifests").symlink_to(project.folder)
    assert run_job("pull-request", project.root, {}) is None

    # The store of the pull request is reused, which only saves a compile.
    key, store = project.root / "key", project.root / ".aot/store"
    assert not run([need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key]).returncode
    context = {"vars.AOT_STORE": store, "matrix.arch": "host", "secrets.AOT_METRICS_URL": url}
    context["secrets.AOT_SIGNING_KEY"] = key.read_text().strip()
    context["vars.AOT_DROP_RELEASE"] = ""
    host = {"cwd": project.root, "AOT_METRICS_URL": url}
    assert python(SERVE, "latest", "float32", **host) == "21.0"
    for job in ("build", "check", "promote"):
        assert run_job(job, project.root, context) is None
    assert tags.current(open_store(store), "prod") == context["needs.build.outputs.release"]

    served = python(SERVE, "prod", "float32", "float64", **host, AOT_TRUSTED_KEYS=f"{key}.pub")
    assert served.split() == ["21.0", "missed"]
    step, output = run_job("check", project.root, context)
    assert (step, "1 gap" in output) == ("Check that it serves production's calls", True)

    # A release that retires a kernel is built, and is promoted only once its digest is named.
    context["vars.AOT_DROP_RELEASE"] = first = context["needs.build.outputs.release"]
    project.edit("shift.yaml", "kernel: shift", "kernel: renamed")
    assert run_job("build", project.root, context) is None
    assert "the kernel shift" in run_job("promote", project.root, context)[1]
    assert tags.current(open_store(store), "prod") == first
    context["vars.AOT_DROP_RELEASE"] = second = context["needs.build.outputs.release"]
    assert run_job("promote", project.root, context) is None
    assert tags.current(open_store(store), "prod") == second
