"""Which nvcc commands the cache answers for."""

import shlex
import subprocess

import pytest

from aot.compilers.nvcc.command import NotUnderstood, compiles, parse

LIBRARIES = {
    "FlashInfer": "--generate-dependencies-with-compile -MF k.o.d -DPy_LIMITED_API=0x03090000 "
    "-isystem /a --compiler-options=-fPIC --expt-relaxed-constexpr "
    "-static-global-template-stub=false "
    "-gencode=arch=compute_90a,code=sm_90a -std=c++17 --threads=1 -use_fast_math -O3 "
    "-Xfatbin=-compress-all --compress-mode=size -c k.cu -o k.o",
    "DeepGEMM": "k.cu --cubin --output-file k.o -std=c++20 --diag-suppress=39,161 "
    "--include-path /a --ptxas-options=--register-usage-level=10 --gpu-architecture=sm_90a -O3 "
    "--compiler-options=-fPIC,-O3,-fconcepts,-Wno-deprecated-declarations --expt-extended-lambda",
    "torch": "-MD -MF k.o.d -DTORCH_EXTENSION_NAME=k -isystem /a -D__CUDA_NO_HALF_OPERATORS__ "
    "--compiler-options \"'-fPIC'\" -gencode=arch=compute_90,code=sm_90 -std=c++17 -c k.cu -o k.o",
    "TileLang": "--cubin -O3 -lineinfo -arch=sm_90a -I/a -std=c++17 -ccbin=g++ -o k.o k.cu",
    "CMake": "-forward-unknown-to-host-compiler -I/a -Wall -fPIC -MD -MT k.o -MF k.o.d "
    "-x cu -c k.cu",
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_librarys_command_is_understood(library):
    command = parse(shlex.split(LIBRARIES[library]), {})
    assert (command.source, command.output, command.folders) == ("k.cu", "k.o", ["", "/a"])


def test_long_forms_variables_and_options_files_mean_the_same(tmp_path):
    short = parse(["-DA=1", "-I/a", "-O3", "-arch", "sm_90", "-c", "k.cu"], {})
    (tmp_path / "options").write_text("--include-path '/a/'\n--optimize=3")
    env = {"NVCC_PREPEND_FLAGS": "--define-macro A=1", "NVCC_APPEND_FLAGS": "-arch=sm_90"}
    assert parse(["--compile", "--options-file", str(tmp_path / "options"), "k.cu"], env) == short
    assert parse(["-c", "k.cu"], {"CPATH": "/b"}).folders == ["", "/b"]


@pytest.mark.parametrize(
    "words",
    [
        *("k.cu", "-c k.cu other.cu", "-dc k.cu", "-c k.cu --keep", "-c k.cu -arch=native"),
        *("-c k.cu -Xcompiler -march=native", "-c k.cu -Xcompiler -fplugin=a", "-c k.cu -MMD"),
        *("-c k.cu -Xcompiler -include,a.h", "-c k.cu -Xptxas -o,a", "-c k.cu -DA=__TIME__"),
        *("-c k.cu -optf absent", "-c k.cu -o /dev/stdout", "-c k.cu '-DA=$(date)'"),
    ],
)
def test_anything_else_is_not(words):
    assert compiles(shlex.split(words))
    with pytest.raises(NotUnderstood):
        parse(shlex.split(words), {})


@pytest.mark.parametrize("words", ["--version", "-shared a.o -o a.so", "-E k.cu", "-M k.cu"])
def test_a_question_or_a_link_is_no_compile(words):
    assert not compiles(words.split())


@pytest.mark.parametrize("library", LIBRARIES)
def test_nvcc_accepts_a_command_as_it_is_spelled_again(library, toolkit):
    command = parse(shlex.split(LIBRARIES[library]), {})
    words = [f"{toolkit}/bin/nvcc", "--dryrun", "-M", *command.arguments()]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
