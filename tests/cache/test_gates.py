"""`--on-miss error` and `--record` never pass for want of looking."""

import sys

import pytest
from cache.machines import FILL
from projects import run

from aot.store import record_files

RUN = sys.executable, "-m", "aot", "run"
GATES = {"error": ("--on-miss", "error"), "record": ("--record", "a.record")}
NEWER_DSL = """
    import contextlib, importlib.machinery
    load = importlib.machinery.SourceFileLoader.exec_module

    def load_as_newer(self, module):
        load(self, module)
        if module.__name__ == "cutlass":
            module.__version__ = "5.0.0"

    importlib.machinery.SourceFileLoader.exec_module = load_as_newer
    with contextlib.suppress(Exception):
        import cutlass
"""


def gate(site, name, *command, **env):
    done = run([*RUN, *GATES[name], "--", *command], cwd=site.root, **site.environment() | env)
    assert done.returncode == 1, done.stderr
    assert name != "record" or record_files.read(site.root / "a.record").skipped
    return done.stderr.splitlines()[-1]


@pytest.mark.parametrize("name", GATES)
def test_an_unknown_compiler_fails_even_if_the_program_does_without_it(site, name):
    assert "CuTe DSL 5.0.0 is not supported" in gate(
        site, name, sys.executable, "-c", f"if 1:{NEWER_DSL}"
    )


@pytest.mark.parametrize("name", GATES)
def test_a_command_in_which_the_cache_never_starts_fails(site, name):
    assert "the cache never started" in gate(site, name, sys.executable, "-S", "-c", "pass")


def test_one_process_that_loses_the_cache_fails_the_others_gate(site):
    script = f"{sys.executable} -c pass; AOT_JIT= {sys.executable} {site.program(FILL)} 2; true"
    assert f"{sys.executable} ran a compiler without the cache" in gate(
        site, "error", "sh", "-c", script
    )


def test_a_refusal_that_the_program_catches_still_fails(site):
    program = site.program("try:\n    exec(sys.argv.pop())\nexcept Exception:\n    pass")
    assert "went on after a compile was refused" in gate(
        site, "error", sys.executable, program, 2, FILL
    )


def test_a_compile_that_cannot_be_cached_is_refused(site):
    program = "from lib.fill import Fill\nlaunch(Fill(1), options='--keep-sass')"
    done = site.run(program, options=GATES["error"], succeeds=False)
    assert "MissError: lib.fill.Fill cannot be cached" in done.errors


def test_a_program_with_children_and_no_miss_passes(site):
    program = """
        import subprocess, time
        for _ in range(20):
            subprocess.run(["true"])
        if not os.fork():
            os.closerange(3, 1000)  # as a child does on its way to an exec
            time.sleep(1)
            os._exit(0)
        os.wait()
    """
    assert site.run(program, options=GATES["error"]).errors == ""


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"AOT_JIT_ON_MISS": "Error"}, "AOT_JIT_ON_MISS is 'Error'"),
        ({"AOT_JIT_ONMISS": "error"}, "AOT_JIT_ONMISS is not a setting"),
        ({"AOT_JIT": "on"}, "AOT_JIT is 'on'"),
        ({"AOT_JIT": "true", "AOT_JIT_ON_MISS": "error"}, "MissError"),
    ],
)
def test_a_variable_is_understood_or_refused(site, settings, message):
    done = site.run(FILL, 2, cached=False, succeeds=False, **{"AOT_JIT": 1} | settings)
    assert message in done.errors
