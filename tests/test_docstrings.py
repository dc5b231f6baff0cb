"""Every public name has a docstring with its arguments, its errors and an example that runs.

The source is parsed and not imported, because this environment has neither torch nor JAX.
"""

import ast
import json
import re
import sys
import textwrap

import pytest
from peer_env import peer_python
from projects import ROOT, run

import aot

JAX = "jax==0.10.2", "jaxlib==0.10.2", "jax-tvm-ffi==0.1.3"
# Each public module with its public names. None stands for the module's `__all__`.
PUBLIC = {
    "aot": None,
    "aot.build": None,
    "aot.metrics": None,
    "aot.torch": None,
    "aot.jax": None,
    "aot.expr.reference": ["evaluate"],
    "aot.kernels.conversions": None,
    "aot.kernels.minifloat": ["encode", "decode"],
    "aot.kernels.fp8": ["Quantise", "Dequantise"],
    "aot.kernels.fp4": ["Quantise"],
    "aot.kernels.gemm": ["Gemm"],
    # Last, because its examples turn the cache on.
    "aot.jit": None,
}
RUN_EXAMPLES = """
import doctest, importlib, json, sys
import numpy, aot

runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
for module, name, text in json.loads(sys.argv[1]):
    short = name.partition(".")[0]
    names = {"aot": aot, "np": numpy}
    if module.startswith("aot.kernels"):
        import cutlass.cute

        names |= {"cutlass": cutlass, "cute": cutlass.cute, "__name__": "__main__"}
    if short:
        names[short] = getattr(importlib.import_module(module), short)
    runner.run(doctest.DocTestParser().get_doctest(text, names, f"{module}.{name}", None, 0))
sys.exit(runner.failures > 0 or runner.tries == 0)
"""


def parse(module):
    path = ROOT.joinpath(*module.split("."))
    return ast.parse(
        (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text()
    )


def definition(module, name):
    """The function or class that `module.name` refers to, following imports."""
    for node in ast.walk(parse(module)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
            return node
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            return definition(node.module, name)
    raise LookupError(f"{module} does not define {name}")


def exported(module):
    assignments = (node for node in parse(module).body if isinstance(node, ast.Assign))
    return next(ast.literal_eval(a.value) for a in assignments if a.targets[0].id == "__all__")


def public_definitions():
    for module, names in PUBLIC.items():
        for name in names or exported(module):
            node = definition(module, name)
            yield module, name, node
            for method in node.body if name == "Kernels" else ():
                if isinstance(method, ast.FunctionDef) and not method.name.startswith("_"):
                    yield module, f"{name}.{method.name}", method


DEFINITIONS = list(public_definitions())


def parameters(node):
    """Those of a function, or of the constructor of a class that users construct."""
    if isinstance(node, ast.ClassDef):
        constructors = [item for item in node.body if getattr(item, "name", "") == "__init__"]
        return parameters(constructors[0]) if constructors and node.name != "Kernels" else []
    return [
        arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg) and arg.arg != "self"
    ]


def raised(node):
    """The errors that a definition's own `raise` statements name."""
    errors = (item.exc for item in ast.walk(node) if isinstance(item, ast.Raise))
    return {error.func.id for error in errors if isinstance(error, ast.Call)}


@pytest.mark.parametrize(
    "node", [pytest.param(node, id=f"{module}.{name}") for module, name, node in DEFINITIONS]
)
def test_a_public_name_documents_its_arguments_errors_and_an_example(node):
    text = ast.get_docstring(node) or ""
    assert re.search(r"^Example:\n", text, re.M)
    for name in parameters(node):
        assert re.search(rf"^    \**{name}: ", text, re.M), name
    for error in raised(node) if node.name != "Kernels" else ():
        assert re.search(rf"^    {error}: ", text.partition("\nRaises:")[2], re.M), error


@pytest.fixture(scope="module")
def starter(tmp_path_factory):
    """The folder that the examples assume."""
    folder = tmp_path_factory.mktemp("starter")
    for command in (["init", "kernels"], ["build", "kernels", "--arch", "host"]):
        done = run([sys.executable, "-m", "aot", *command], cwd=folder)
        assert done.returncode == 0, done.stderr
    return folder


@pytest.mark.parametrize(
    "with_frameworks",
    [False, pytest.param(True, marks=pytest.mark.full)],
    ids=["core", "frameworks"],
)
def test_the_examples_run(starter, with_frameworks):
    nodes = [*DEFINITIONS, *((module, "", parse(module)) for module in PUBLIC)]
    examples = [
        (module, name, ast.get_docstring(node) or "")
        for module, name, node in nodes
        if (module in ("aot.torch", "aot.jax")) == with_frameworks
    ]
    executable = peer_python(*JAX) if with_frameworks else sys.executable
    command = [executable, "-c", RUN_EXAMPLES, json.dumps(examples)]
    done = run(command, cwd=starter, JAX_PLATFORMS="cpu")
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_example_manifests_of_the_kernel_classes_build(tmp_path):
    classes = [
        node
        for module, _, node in DEFINITIONS
        if module.startswith("aot.kernels") and isinstance(node, ast.ClassDef)
    ]
    for number, node in enumerate(classes):
        manifest = textwrap.dedent(ast.get_docstring(node).partition("Example:\n")[2])
        (tmp_path / f"{number}.yaml").write_text(manifest)
    assert aot.build.build(tmp_path, store=tmp_path / "store").compiled == 4
