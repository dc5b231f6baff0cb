"""`AOT_LOG` and `-v`: what is logged, what is hidden, and what the loader imports for it."""

import logging
import sys

import pytest
from projects import Project, run

from aot.base import logs

LOAD = """
import sys, aot
from aot.store.disk_cache import DiskCache
from aot.store.fetch import Fetcher
aot.open("prod")
fetcher = Fetcher(sys.argv[1], DiskCache(None), offline=False)
release = fetcher.resolve("prod")
fetcher.library(release, fetcher.indexes(release)[0].kernels["shift"].libraries["host"])
print("logging" in sys.modules)
"""


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("logging"))
    project.built = project.run("build", "src", "--tag", "prod", "-v", "--json", "-j1")
    return project


def load(project, script=LOAD, **env):
    env |= {"AOT_STORE": str(project.store), "AOT_CACHE_DIR": str(project.cache)}
    done = run([sys.executable, "-c", script, project.store], **env)
    assert done.returncode == 0, done.stderr
    return done


def test_the_loader_imports_logging_only_when_asked_to_log(stored):
    cold, warm, quiet = load(stored, AOT_LOG="info"), load(stored, AOT_LOG="DEBUG"), load(stored)
    assert "INFO aot.store.disk_cache: fetched " in cold.stderr
    assert "DEBUG" not in cold.stderr
    assert "DEBUG aot.store.disk_cache: cache hit: " in warm.stderr
    assert "fetched" not in warm.stderr
    assert (warm.stdout, quiet.stdout, quiet.stderr) == ("True\n", "False\n", "")


def test_a_program_that_configures_logging_gets_each_line_once(stored):
    script = f"import logging; logging.basicConfig(level='INFO'){LOAD}"
    for env in ({}, {"AOT_LOG": "info"}):
        assert load(stored, script, **env).stderr.count(f"prod in {stored.store} is release") == 2


def test_an_unknown_level_is_a_warning_that_lists_the_levels(stored):
    assert "ignoring AOT_LOG='loud'. Choose from: debug, " in load(stored, AOT_LOG="loud").stderr


def test_v_logs_a_builds_steps_and_vv_each_request_and_neither_touches_the_json(stored):
    project, built = stored, stored.built
    assert built.stdout.startswith("{")
    assert "succeeded: 2 variants, 2 compiled, 0 failed" in built.stderr
    assert "moved the tag prod from None to " in built.stderr
    assert "DEBUG" not in built.stderr
    quiet = project.run("tag")
    for args in (["-vv", "tag"], ["tag", "-vv"]):
        done = project.run(*args)
        assert f"read {project.store}/tags/prod/current" in done.stderr
        assert (done.stdout, quiet.stderr) == (quiet.stdout, "")


def test_credentials_are_hidden_in_every_logger_of_the_package_and_in_tracebacks(stored):
    script = """
import logging, os, aot.store
try:
    raise OSError(os.environ["AWS_SECRET_ACCESS_KEY"])
except OSError:
    logging.getLogger("aot.fleet.any").exception("lost %s", "redis://:" + "dummy-pw@127.0.0.1")
"""
    text = load(stored, script, AOT_LOG="error", AWS_SECRET_ACCESS_KEY="dummy-secret").stderr
    assert "lost redis://***@127.0.0.1" in text
    assert "OSError: ***" in text
    assert "dummy-secret" not in text


def test_the_loaders_lines_reach_a_programs_own_handlers_redacted(caplog):
    with caplog.at_level(logging.INFO, "aot"):
        logs.log("aot.any", logs.INFO, "read %s", "http://me:dummy@127.0.0.1/100%")
        logs.log("aot.any", logs.DEBUG, "below the level")
    assert caplog.record_tuples == [("aot.any", logging.INFO, "read http://***@127.0.0.1/100%")]
