"""Which parts of the package may import which libraries. import-linter holds the layers."""

import sys

from projects import ROOT

from aot.compiler.imports import imports_of
from aot.compiler.packages import DRIVER

PACKAGE = ROOT / "aot"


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
    assert imported("model", "errors.py") <= own("model", "errors")


def test_the_loader_imports_only_the_model_the_store_and_tvm_ffi():
    allowed = own("model", "errors", "runtime", "store") | {"tvm_ffi"}
    assert imported("runtime", "store/__init__.py", eagerly=True) <= allowed
    assert imported("runtime", "store/__init__.py") <= allowed | own("metrics")


def test_reporting_adds_only_redis_to_the_loader_and_not_at_import():
    allowed = own("model", "errors", "store", "metrics")
    assert imported("metrics", eagerly=True) <= allowed
    assert imported("metrics") <= allowed | {"redis"}


def test_only_the_driver_and_device_code_import_the_dsl():
    assert "cutlass" in imported("compiler/driver")
    others = everything_but("compiler/driver", "kernels", "workflows/scaffold/starter")
    assert "cutlass" not in imported(*others)


def test_nothing_imports_the_command_line_or_the_worker():
    assert not {"aot.cli", "aot_worker"} & imported(*everything_but("cli", "__main__.py"))


def test_the_toolchains_fingerprint_covers_all_that_the_driver_imports():
    covered = own(*(part.partition("/")[0].removesuffix(".py") for part in DRIVER))
    # `cuda` is there for the DSL's stream type, by which a capture recognises a stream.
    assert imported(*DRIVER, eagerly=True) - {"cutlass", "cuda"} <= covered


def test_only_its_own_adapter_imports_a_framework():
    assert {"torch", "jax"} <= imported("torch", "jax.py")
    others = imported(*everything_but("torch", "jax.py"), eagerly=True)
    assert not {"torch", "jax", "jax_tvm_ffi", "aot.torch", "aot.jax"} & others
