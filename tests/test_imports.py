"""Which parts of the package may import which libraries. import-linter holds the layers."""

import re
import sys

import grimp
import pytest
from projects import ROOT, python

from aot.inputs.imports import imports_of

PACKAGE = ROOT / "aot"
BASE = "base", "errors"


def imported(*places, eagerly=False):
    """What the files at `places` import beyond the standard library, as `package` or `aot.part`."""
    found = set()
    for place in places:
        for path in (
            (PACKAGE / place).rglob("*.py") if (PACKAGE / place).is_dir() else [PACKAGE / place]
        ):
            for item in imports_of(path.read_bytes()):
                if item.always or not eagerly:
                    top, *rest = item.module.split(".")
                    found |= own(*rest[:1] or item.names) if top == "aot" else {top}
    return found - sys.stdlib_module_names


def own(*names):
    return {f"aot.{name}" for name in names}


def everything_but(*places):
    paths = (path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py"))
    return [path for path in paths if not any(path.is_relative_to(place) for place in places)]


def test_the_model_needs_only_the_standard_library():
    assert imported("model", "formats", "base", "errors.py") <= own("model", "formats", *BASE)


def test_the_loader_imports_only_the_model_the_store_and_tvm_ffi():
    allowed = own(*BASE, "model", "formats", "loader", "store") | {"tvm_ffi"}
    assert imported("loader", "store/__init__.py", eagerly=True) <= allowed
    assert imported("loader", "store/__init__.py") <= allowed | own("metrics")


def test_reporting_adds_only_redis_to_the_loader_and_not_at_import():
    allowed = own(*BASE, "model", "formats", "store", "metrics")
    assert imported("metrics/reporter.py", "metrics/observer.py", eagerly=True) <= allowed
    assert imported("metrics") <= allowed | {"redis"}


def test_only_its_adapter_and_device_code_import_the_dsl():
    assert "cutlass" in imported("compilers/cute")
    others = everything_but("compilers/cute", "kernels", "scaffold/starter")
    assert "cutlass" not in imported(*others)


def test_nothing_imports_the_command_line_or_the_worker():
    assert not {"aot.cli", "aot_worker"} & imported(*everything_but("cli", "__main__.py"))


@pytest.mark.parametrize(
    ("modules", "absent"),
    [("aot.dashboard.app", "celery yaml tqdm"), ("aot.build, aot.fleet.client", "flask")],
    ids=["dashboard", "client"],
)
def test_an_extra_with_no_compiler_imports_without_the_packages_of_others(modules, absent):
    absent = f"cuda cutlass numpy ml_dtypes {absent}".split()
    python(f"import sys; sys.modules.update(dict.fromkeys({absent})); import {modules}")


def test_no_two_files_import_each_other():
    graph = grimp.build_graph("aot", cache_dir=None)
    pairs = ((a, b) for a in graph.modules for b in graph.find_modules_directly_imported_by(a))
    assert [
        (a, b) for a, b in pairs if a < b and graph.direct_import_exists(importer=b, imported=a)
    ] == []


def test_the_cache_and_the_store_know_no_compiler_by_its_package():
    for room in ("cache", "store", "metrics", "dashboard", "jobs"):
        for path in (PACKAGE / room).rglob("*.py"):
            assert not re.search(r"aot\.compilers(\.| import )(cute|triton|nvcc)", path.read_text())


def test_only_its_own_adapter_imports_a_framework():
    assert {"torch", "jax"} <= imported("torch", "jax.py")
    others = imported(*everything_but("torch", "jax.py"), eagerly=True)
    assert not {"torch", "jax", "jax_tvm_ffi", "aot.torch", "aot.jax"} & others
