"""The C files, with warnings as errors, under the address and undefined-behaviour sanitizers."""

import subprocess
import sys

import pytest
from projects import ROOT, run

FLAGS = "-Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all"
# Between them they run the dispatcher for hosts and for GPUs, its recorder, and the bridge.
TESTS = (
    "tests/link/test_dispatch.py::test_the_dispatcher_and_the_explanation_follow_the_rules[8]",
    "tests/link/test_dispatch.py::test_what_is_recorded_of_a_call_is_judged_as_the_call_itself[4]",
    "tests/metrics/test_matching.py::test_the_dispatcher_serves_what_the_model_does_and_every_miss_has_a_reason",
    "tests/loader/test_bridge.py",
    "tests/loader/test_devices.py",
)


@pytest.mark.full
def test_the_c_files_are_clean():
    names = ("libasan.so", "libstdc++.so")  # ASan finds C++'s `throw` only if it is loaded early
    paths = (
        subprocess.check_output(["cc", f"-print-file-name={name}"], text=True) for name in names
    )
    done = run(
        [sys.executable, "-m", "pytest", "-x", "-s", "-p", "no:cacheprovider", *TESTS],
        cwd=ROOT,
        CC=f"cc {FLAGS}",
        LD_PRELOAD=" ".join(path.strip() for path in paths),
        ASAN_OPTIONS="detect_leaks=0",
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
