"""Versions that are not supported are refused by name, and the C files compile for aarch64."""

import sys

import pytest
from elftools.elf.elffile import ELFFile
from projects import ROOT, python, run
from versions.libraries import make_cuda

import aot
from aot.compilers.cute.installation import check_version
from aot.compilers.toolchain import find_installation
from aot.link import link

CHECK = """
    import ctypes, sys, aot
    from aot.base.digests import canonical, digest
    from aot.formats.index import Platform, decode_indexes
    from aot.model.kernel import Library
    from aot.loader import compatibility
    ctypes.CDLL("libcudart.so.12")
    platform = Platform("x86_64", 12, sys.argv[1], "0.1.11", "4.9.0")
    data = canonical({"format": 1, "platform": platform._asdict(), "kernels": []})
    (index,) = decode_indexes(data, digest(data))
    try:
        compatibility.check(index.platform, "sm_90a", Library("", 1, 1, "", "2.17"))
        print("accepted")
    except aot.CompatibilityError as error:
        print(error)
"""


@pytest.fixture(scope="module")
def cuda_12(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda")
    make_cuda(folder, 12, [])
    return folder


@pytest.mark.parametrize("declared", ["12.8", "12.0"])  # cute-aot 0.2 wrote 12.0
@pytest.mark.parametrize(
    ("driver", "runtime", "expected"),
    [
        (12080, 12080, "accepted"),
        (13000, 12090, "accepted"),
        (12060, 12080, "needs a driver for CUDA 12.8, and this one is for CUDA 12.6"),
        (12080, 12060, "CUDA 12.8 or later, and the one that this process has loaded is 12.6"),
    ],
)
def test_cuda_12_libraries_need_12_8(cuda_12, declared, driver, runtime, expected):
    env = {"LD_LIBRARY_PATH": cuda_12, "DRIVER": driver, "RUNTIME": runtime}
    assert expected in python(CHECK, declared, **env)


def test_doctor_names_a_driver_that_is_too_old(cuda_12, project):
    done = project.run("doctor", LD_LIBRARY_PATH=cuda_12, DRIVER=12060, RUNTIME=12060)
    assert done.returncode == 1
    assert "the driver is for CUDA 12.6, and kernels need 12.8" in done.stdout
    assert "not supported: these kernels need the runtime of CUDA 12.8" in done.stdout


@pytest.mark.parametrize("version", ["4.6.1", "4.10.0", "5.0.0", "3.9.9", "unknown"])
def test_a_dsl_outside_the_range_is_refused(version):
    with pytest.raises(aot.CompatibilityError, match=rf"DSL {version} is not .* 4\.6\.2 to 4\.9"):
        check_version(version)


def test_an_unknown_dsl_gets_one_message_from_build_doctor_and_the_adapter(project):
    project.write("../site/cutlass/__init__.py", '__version__ = "4.10.0"\n')
    project.write("../site/cutlass/cute/__init__.py", "")
    first = f"import sys; sys.path.insert(0, {str(project.root / 'site')!r})\n"
    command = first + "from aot.cli import main; sys.exit(main())"
    outputs = [
        run([sys.executable, "-c", *args], cwd=project.root)
        for args in (
            (command, "build", "src"),
            (command, "doctor"),
            (first + "import aot.compilers.cute.dsl",),
        )
    ]
    for done in outputs:
        assert done.returncode == 1
        assert (done.stdout + done.stderr).count("CuTe DSL 4.10.0 is not supported.") == 1
    assert "Traceback" not in outputs[0].stderr + outputs[1].stderr


def test_the_adapter_names_a_private_name_that_has_changed():
    code = """
        import aot
        from cutlass.base_dsl.compiler import CompileCallable
        CompileCallable._compile = lambda self, options, func: None
        try:
            import aot.compilers.cute.dsl
        except aot.CompatibilityError as error:
            print(error)
    """
    assert "(CompileCallable._compile is missing or has changed)" in python(code)


def test_only_the_adapter_imports_the_dsls_private_modules_for_the_compiler():
    private = ("cutlass._", "cutlass.base_dsl", "cutlass.cutlass_dsl", "runtime._")
    sources = set((ROOT / "aot").rglob("*.py")) - set((ROOT / "aot/kernels").iterdir())
    users = [path for path in sources if any(name in path.read_text() for name in private)]
    assert users and all(path.parent == ROOT / "aot/compilers/cute" for path in users)


@pytest.mark.parametrize("name", link._FIXED)
@pytest.mark.full
def test_the_c_files_compile_for_aarch64(name, tmp_path):
    flags = [*link._compiling(find_installation()), "-DAOT_CUDA", "-Wall", "-Werror", "-g0"]
    zig = [sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-linux-gnu.2.28"]
    done = run([*zig, *flags, "-c", link._NATIVE / f"{name}.c", "-o", "a.o"], cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    with (tmp_path / "a.o").open("rb") as file:
        assert ELFFile(file).get_machine_arch() == "AArch64"
