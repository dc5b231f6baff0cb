"""The manual's examples run, and its links lead somewhere."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from projects import ROOT, python, run

from aot.cli.main import COMMANDS
from aot.manifest import load

PAGES = [ROOT / f"{name}.md" for name in ("README", "ARCHITECTURE", "CHANGELOG")]
PAGES += sorted((ROOT / "docs").rglob("*.md"))
FIRST_PAGE = ROOT / "docs/getting-started.md"
# A block runs as a test if its fence says so, as in "```sh test".
TESTED = re.compile(r"^```(\w+) test\n(.*?)^```", re.M | re.S)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def run_examples(page, folder):
    """Run a page's tested blocks in order. One that starts with a file name is saved instead."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    printed = ""
    for language, text in TESTED.findall(page.read_text()):
        if name := re.match(r"# (\w+\.\w+)\n", text):
            (folder / name[1]).write_text(text)
            continue
        interpreter = {"sh": ["bash", "-ec"], "python": [sys.executable, "-c"]}[language]
        done = run([*interpreter, text], cwd=folder, PATH=path)
        assert done.returncode == 0, text + done.stdout + done.stderr
        printed += done.stdout
    return printed


@pytest.fixture(scope="module")
def getting_started(tmp_path_factory):
    """The folder that a reader has after the first page, and what its commands printed."""
    folder = tmp_path_factory.mktemp("getting-started")
    return folder, run_examples(FIRST_PAGE, folder)


def test_getting_started_compiles_only_the_added_variant(getting_started):
    _, printed = getting_started
    assert "2 variants: 2 compiled, 0 cached" in printed
    assert "3 variants: 1 compiled, 2 cached" in printed


def test_getting_started_shows_the_manifest_that_init_writes():
    written = (ROOT / "aot/scaffold/starter/scale.yaml").read_text()
    assert yaml.safe_load(blocks(FIRST_PAGE, "yaml")[0]) == yaml.safe_load(written)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != FIRST_PAGE and TESTED.search(page.read_text())],
    ids=lambda page: page.name,
)
def test_a_pages_examples_run(page, getting_started, tmp_path):
    run_examples(page, shutil.copytree(getting_started[0], tmp_path / "project"))


def test_the_readme_links_to_every_page():
    links = re.findall(r"\]\(([^)#]+\.md)\)", (ROOT / "README.md").read_text())
    assert set(PAGES[1:]) <= {ROOT / link for link in links}


def test_the_reference_lists_every_command():
    text = (ROOT / "docs/reference/commands.md").read_text()
    listed = re.findall(r"^\| \[?`aot (\w+)", text, re.M)
    assert set(listed) == {command.run.__name__ for command in COMMANDS}


def test_the_readmes_first_project_builds_and_runs(tmp_path):
    commands = blocks(ROOT / "README.md", "sh")[2].splitlines()
    for command in commands:
        done = run([sys.executable, "-m", *shlex.split(command, comments=True)], cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    (example,) = blocks(ROOT / "README.md", "python")
    assert python(f"{example}print(y[3])", cwd=tmp_path) == "6.0"


def test_the_manuals_manifest_is_valid(tmp_path):
    shutil.copytree(ROOT / "manifests" / "kernels", tmp_path / "kernels")
    (tmp_path / "rmsnorm.yaml").write_text(blocks(ROOT / "docs/reference/manifests.md", "yaml")[0])
    assert len(load([tmp_path])[0].points) == 10


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_a_file_and_a_heading(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
