"""Runs the checks of `aot.torch` and `aot.jax` in the environment that has those frameworks."""

from pathlib import Path

import pytest
from peer_env import peer_python
from projects import python, run

import aot

pytestmark = pytest.mark.full

HERE = Path(__file__).parent
JAX = "jax==0.10.2", "jaxlib==0.10.2", "jax-tvm-ffi==0.1.3"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    aot.build.build(HERE / "manifests", store=folder, jobs=1)
    return folder


@pytest.mark.parametrize(
    ("checks", "requirements"),
    [("torch_*checks.py", ()), ("jax_checks.py", JAX)],
)
def test_a_frameworks_checks_pass(store, checks, requirements):
    command = [peer_python(*requirements), "-m", "pytest", "-p", "no:cacheprovider"]
    command += sorted(HERE.glob(checks))
    done = run(command, AOT_TEST_STORE=store, JAX_PLATFORMS="cpu", PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_first_call_of_a_process_can_be_inside_torch_compile(store):
    code = """
        import sys, torch, aot
        double = aot.open(store=sys.argv[1])["double"]

        @torch.compile(backend="eager")
        def model(x):
            y = torch.zeros_like(x)
            double(x, y)
            return y + 1

        print(*(model(torch.full((1, 1), value)).item() for value in (1.0, 2.0)))
    """
    assert python(code, store, executable=peer_python()) == "3.0 5.0"


def test_the_loader_imports_no_framework_where_they_are_installed(store):
    code = """
        import sys, numpy, aot
        x, y = numpy.ones((2, 4), "float32")
        aot.open(store=sys.argv[1])["head"](x, y)
        print(y[0], {"torch", "jax"} & set(sys.modules))
    """
    assert python(code, store, executable=peer_python(*JAX)) == "2.0 set()"
