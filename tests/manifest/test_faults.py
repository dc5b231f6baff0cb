"""Every fault has a file, a line, a field and a fix."""

import random
import re

import pytest
from projects import MANIFEST

import aot
from aot.manifest import load

BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(25))
TOWER = "x-0: &a0 [x]\n" + "".join(f"x-{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(40))
LONG = f"x-a: &a {'x' * 10**5}\nx-b: [{'*a, ' * 5000}]\n"
WIDE = f" {{dtype: f32, a: {[*range(1000)]}, b: {[*range(100)]}, table: [{[0] * 1000}]}}"
TENS = ", ".join(f"a{i}: {list(range(10))}" for i in range(30))


def faults(project):
    with pytest.raises(aot.ManifestError) as caught:
        load([project.folder])
    return str(caught.value).replace(f"{project.folder}/", "").splitlines()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("params", "parms", "6: parms: unknown key 'parms'. Did you mean 'params'?"),
        ("out: true", "ot: true", "9: args.y.ot: unknown key 'ot'. Did you mean 'out'?"),
        ("args:", "arch: host\nargs:", "7: arch: repeated key: it is also on line 3. Keep one."),
        ("x: {dtype: $dtype", "x: {dtype: $dtyp", "8: args.x.dtype: undefined axis $dtyp. Did you"),
        ("[n]}", "[$step]}", "8: args.x.shape[0]: undefined axis $step. Move step from params"),
        ("x: {dtype: $dtype", "x: {dtype: bfloat", "8: args.x.dtype: unknown dtype 'bfloat'. Did"),
        ("float64]", "f32]", "5: matrix.dtype: float32 is listed twice."),
        ("[float32, float64]", "[]", "5: matrix.dtype: an axis needs at least one value."),
        ("args:", "exclude: {dtype: f16}\nargs:", "7: exclude.dtype: this matches nothing"),
        ("args:", "exclude: {arch: sm_80}\nargs:", "7: exclude.arch: this matches nothing"),
        ("args:", "exclude: {type: f32}\nargs:", "7: exclude.type: no axis is named 'type'. Did"),
        ("args:", "exclude: {arch: host}\nargs:", "7: exclude: this excludes every variant."),
        ("host", "sm_75", "3: arch: the toolchain has no architecture 'sm_75'. Choose from: host"),
        ("host", "sm_80a", "3: arch: the toolchain has no architecture 'sm_80a'."),
        ("arch: host\n", "", "1: arch: missing. Add a line such as"),
        ("kernel: shift", "kernel: ../../x", "1: kernel: '../../x' cannot be a kernel's name."),
        ("  x:", "  'x); //':", "8: args.x); //: 'x); //' cannot be a name."),
        ("  x:", "  stream:", "8: args.stream: the build supplies 'stream' by itself."),
        ("shift.py", "shfit.py", "2: entry: cannot read kernels/shfit.py: No such file"),
        ("py:shift", "py:Shift", "2: entry: kernels/shift.py defines no 'Shift'. Did you mean"),
        ("py:shift", "py", "2: entry: expected file.py:name or package.module:name"),
        ("kernels/shift", "/srv/shift", "2: entry: '/srv/shift.py' would tie the build to one"),
        ("[n]}", "[-1]}", "8: args.x.shape: expected a whole number of at least 1"),
        ("[n]}", "[2 * n]}", "8: args.x.shape: '2 * n' is no number or name."),
        ("[n]}", "[n], layout: colum}", "8: args.x.layout: unknown layout 'colum'. Did you mean"),
        ("[n]}", "[n, n], layout: [0, 0]}", "8: args.x.layout: expected each of [0, 1] once"),
        ("[n]}", "[n], align: 24}", "8: args.x.align: expected a power of two"),
        ("out: true", "out: 1", "9: args.y.out: expected true or false"),
        (
            "args:",
            "require: m > 1\nargs:",
            "7: require: 'm' is no dimension name or integer in args",
        ),
        ("args:", "require: n / 2 > 1\nargs:", "7: require: 'n / 2 > 1' cannot use 'n / 2'."),
        ("args:", "require: exit(0)\nargs:", "7: require: 'exit(0)' cannot use"),
        ("args:", "require: n = 8\nargs:", "7: require: 'n = 8' is not an expression."),
        ("args:", "require: 7 % 2 == 0\nargs:", "7: require: '7 % 2 == 0' is never true"),
        ("args:", "require: n < 9**9**9\nargs:", "7: require: 'n < 9**9**9' uses **"),
        ("args:", "sources: '*.txt'\nargs:", "7: sources: '*.txt' matches no file."),
        ("args:", "env: {CUTE_DSL_ARCH: sm_80}\nargs:", "7: env.CUTE_DSL_ARCH: the build sets"),
        ("step: 1", "dtype: 1", "6: params.dtype: 'dtype' is also in matrix."),
        ("step: 1", "step: !!python/name:os.system ''", "6: params.step: YAML tags are not"),
        ("  x:", "\tx:", "8: this is not valid YAML"),
        ("{step: 1}", "*nowhere", "6: params: no anchor &nowhere"),
        ("{step: 1}", "{step: \x01}", "6: a control character"),
        ("args:", "---\nargs:", "8: a second document."),
        ("{step: 1}", "[" * 5000 + "]" * 5000, "6: nesting is over the limit of 32 levels."),
        ("args:", f"{TOWER}args:", "37: nesting is over the limit of 32 levels."),
        ("args:", f"{BOMB}args:", "23: over the limit of 500000 values, with aliases expanded."),
        ("args:", f"{LONG}args:", "8: over the limit of 500000 values, with aliases expanded."),
        ("\n  dtype: [float32, float64]", WIDE, "4: matrix: 100000 variants of 10"),
        ("args:", "#" * 2**21 + "\nargs:", "1: the file is over the limit of 2097152 bytes."),
        ("\n  dtype: [float32, float64]", f" {{dtype: f32, {TENS}}}", f"4: matrix: {10**30} var"),
        (
            "arch: host",
            "arch: [sm_86, sm_90a]\nstorage: {tile: {dtype: uint8, count: [100, 1024]}}",
            "4: storage: this needs 102400 bytes of shared memory, and sm_86 allows 101376.",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_fault_is_reported_once_with_its_place(project, old, new, expected):
    project.edit("shift.yaml", old, new)
    (fault,) = faults(project)
    assert fault.startswith(f"shift.yaml:{expected}")


def test_all_faults_of_all_files_come_at_once(project):
    project.write("twin.yaml", MANIFEST)
    project.write("kernels/broken.py", "\ndef shift(:\n")
    project.write(
        "broken.yaml", MANIFEST.replace("shift\ne", "broken\ne").replace("shift.", "broken.")
    )
    for old, new in [
        ("host", "[host, sm_9]"),
        ("float64", "flaot64"),
        ("params", "param"),
        ("[n]}", "[$m], layot: row}"),
        ("out: true}", "out: true, align: 3}\nsources: none.txt"),
    ]:
        project.edit("shift.yaml", old, new)
    assert [fault.split(": ")[:2] for fault in faults(project)] == [
        ["broken.yaml:2", "entry"],
        ["shift.yaml:3", "arch"],
        ["shift.yaml:5", "args.x.dtype"],
        ["shift.yaml:5", "args.y.dtype"],
        ["shift.yaml:6", "param"],
        ["shift.yaml:8", "args.x.shape[0]"],
        ["shift.yaml:8", "args.x.layot"],
        ["shift.yaml:9", "args.y.align"],
        ["shift.yaml:10", "sources"],
        ["twin.yaml:1", "kernel"],
    ]


def test_text_in_another_encoding_is_refused_with_its_line(project):
    (project.folder / "shift.yaml").write_bytes(f"{MANIFEST}# é\n".encode("cp1252"))
    assert faults(project) == ["shift.yaml:10: this is not UTF-8 or UTF-16 text. Save it as UTF-8."]


def test_mangled_manifests_raise_only_manifest_errors(project):
    rng = random.Random(0)
    base = MANIFEST + (
        "require: [n % 4 == 0]\nexclude: [{dtype: f32}]\nenv: {A: b}\ntune: {t: [1, 2]}\n"
        "storage: {s: {fields: {a: {dtype: $dtype, count: [2, $t]}}}}\nsources: [kernels]\n"
    )
    pieces = [
        *"[]{},:-$*&#'\"\n ",
        "null",
        "[]",
        "{}",
        "$dtype",
        "$dtype.x",
        "1.5",
        "true",
        "<<",
        "é",
    ]
    refused = 0
    for _ in range(1500):
        words = re.findall(rng.choice([r"\w+|\W", r"\w+|\{[^{}]*\}|\[[^\]]*\]|\W"]), base)
        for _ in range(rng.randint(1, 2)):
            words[rng.randrange(len(words))] = rng.choice(pieces + words[:60])
        path = project.write("shift.yaml", "".join(words))
        try:
            load([path])
        except aot.ManifestError as error:
            refused += bool(error.problems)
    assert 500 < refused < 1500
