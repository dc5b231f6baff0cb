"""The C dispatcher, held to a plain statement of the rules on seeded random tables and calls."""

import ctypes
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import tvm_ffi
from matching_model import CONDITIONS, RANGES, Rules, dense
from stand_ins import CPU, CUDA, FakeTensor, answering

from aot.compilers.toolchain import find_installation
from aot.link.link import link
from aot.loader import frameworks
from aot.loader.frameworks import describe
from aot.loader.native import Native
from aot.manifest import arithmetic
from aot.manifest.nodes import Node, Problems
from aot.manifest.signature import with_require
from aot.metrics.calls import Pattern, stand_ins
from aot.metrics.sampler import CallSampler
from aot.model.description import Description, LibraryVariant
from aot.model.kernel import Kernel
from aot.model.matching import TensorInfo, mismatches
from aot.model.signature_sets import diagnose, holds
from aot.model.spec import Absent, Derived, Scalar, Signature, Tensor

SIZES = [0, 1, 1, 2, 3, 4, 6, 8, 8]


def signature_of(rules):
    values = (arithmetic.parse(Node(text, 1, text), "", str) for text in rules.derived)
    derived = [Derived(f"d{i}", 0, "int8", value) for i, value in enumerate(values)]
    texts = Node([Node(text, 1, text) for text, _ in rules.conditions], 1)
    problems = Problems("")
    signature = with_require(Signature.of([*derived, *rules.args]), texts, {}, problems)
    assert not problems.found
    return replace(signature, wide=rules.wide)


def random_variant(rng, ranks):
    args = []
    for position, rank in enumerate(ranks):
        if not rank:
            args.append(Scalar(f"a{position}", rng.choice(["float32", *RANGES])))
            continue
        shape = tuple(rng.choice("mmnnk") if rng.random() < 0.8 else 4 for _ in range(rank))
        order = rng.choice([None, tuple(rng.sample(range(rank), rank)), tuple(range(rank))[::-1]])
        dtype = rng.choice(["float16"] * 4 + ["bfloat16"])
        align, out = rng.choice([2, 16, 64]), rng.random() < 0.5
        args.append(Tensor(f"a{position}", dtype, shape, order, align, out))
    names = Signature(tuple(args)).dimensions
    conditions = []
    for text in rng.sample(list(CONDITIONS), rng.randrange(3)) if names else ():
        filled = text.replace("A", rng.choice(names)).replace("B", rng.choice(names))
        conditions.append((filled, CONDITIONS[text]))
    return Rules(args, conditions, rng.choice([0, 0, 2**59 + 7]), rng.random() < 0.3)


def with_newer_kinds(rng, rules):
    """Give a variant some of: stride rules, an absent argument, tied and derived scalars."""
    args, names = list(rules.args), Signature(tuple(rules.args)).dimensions
    conditions = list(rules.conditions)
    for position, arg in enumerate(args):
        if isinstance(arg, Tensor) and rng.random() < 0.6:
            strides = [
                rng.choice([1, 1, 8, "_", "_", "s", "s", "t", *names[:1]]) for _ in arg.shape
            ]
            multiples = [rng.choice([1, 1, 2, 3, 4]) for _ in arg.shape]
            args[position] = arg.with_strides(rng.choice([strides, strides, None]), multiples)
        elif position and not getattr(arg, "shape", ()) and rng.random() < 0.3:
            args[position] = Absent(arg.name, position)
        elif isinstance(arg, Scalar) and arg.dtype != "float32" and rng.random() < 0.7:
            conditions.append((f"{arg.name} <= {rng.choice([*names, 1, 127])}", 1))
    strides = Signature.of(args).stride_names
    conditions += [(f"{name} != 3", 1) for name in strides if rng.random() < 0.3]
    texts = ["A * 20", "100 // (A - 1)", "A"]
    derived = [rng.choice(texts).replace("A", n) for n in names + strides if rng.random() < 0.2]
    return replace(rules, args=args, conditions=conditions, derived=derived)


def random_strides(rng, arg, shape, sizes):
    if arg.order or not (arg.strides or arg.multiples):
        return dense(shape, arg.order or range(len(shape))[::-1])
    named = {"s": 12, "t": rng.choice([3, 12]), **sizes}
    return [
        rule if isinstance(rule, int) else named.get(rule, multiple * rng.choice([1, 2, 3]))
        for rule, multiple in arg.stride_rules
    ]


def random_call(rng, variant):
    """A call near what `variant` accepts."""
    sizes = {name: rng.choice(SIZES) for name in "mnk"}
    if rng.random() < 0.03:
        sizes["m"], sizes["n"], sizes["k"] = 2**31, 1, 1
    call = []
    for arg in variant.args:
        if isinstance(arg, Absent):
            call.append(rng.choice([None] * 9 + [0]))
            continue
        if isinstance(arg, Scalar):
            call.append(rng.choice([0, 1, 1, 1, True, False, 127, 128, -1, 0.5, None, 2**70]))
            continue
        shape = [sizes.get(size, size) for size in arg.shape]
        shape = [1 if size > 8 and size in shape[:i] else size for i, size in enumerate(shape)]
        strides = random_strides(rng, arg, shape, sizes)
        tensor = FakeTensor(arg.dtype, shape, strides, 4096 + rng.choice([0, 0, 0, 2, 16]))
        axis = rng.randrange(len(shape))
        match rng.randrange(40):
            case 0 | 1 | 2:
                strides[axis] = rng.choice([0, -strides[axis], strides[axis] + 1])
            case 3:
                shape[axis] = rng.choice(SIZES)
            case 4:
                tensor.dtype = "int16"
            case 5:
                tensor.shape, tensor.strides = [*shape, 1], [*strides, 1]
            case 6 | 7:
                tensor.offset = rng.choice([2, 14, 64])
            case 8:
                tensor.device = CUDA, 0
            case 9:
                tensor = 3
        call.append(tensor)
    return rng.choice([call] * 30 + [call[:-1], [*call, 1]])


def load(members, folder, kernel="k"):
    stubs = answering({m.symbol: int(m.symbol[1:]) for m in members}, folder / "stubs.o")
    library = link(find_installation(), Description.of(kernel, "host", members), [stubs])
    Path(folder / "library.so").write_bytes(library)
    return tvm_ffi.load_module(folder / "library.so")


def info_of(tensor):
    return TensorInfo(*describe(tvm_ffi.from_dlpack(tensor)))


def outcome(function, call):
    try:
        # As the loader does it, since tvm-ffi 0.1.11 takes no integer beyond int64.
        return frameworks.call(function, call, {}, None)
    except RuntimeError as error:
        assert "accepts this call" in str(error)
        return "miss"


@pytest.mark.parametrize("seed", range(9))
def test_the_dispatcher_and_the_explanation_follow_the_rules(seed, tmp_path):
    rng = random.Random(seed)
    ranks = [rng.randint(1, 3), *(rng.randint(0, 2) for _ in range(seed % 3))]
    variants = [random_variant(rng, ranks + [0] * (i % 9 == 8)) for i in range(60)]
    variants = [with_newer_kinds(rng, one) if seed >= 6 else one for one in variants]
    members = [
        LibraryVariant({}, v.group, f"v{i}", signature_of(v)) for i, v in enumerate(variants)
    ]
    library = load(members, tmp_path)
    functions = {0: library["launch"], 2**59 + 7: library["select"](2**59 + 7)}

    seen = Counter()
    for _ in range(1200):
        near = rng.randrange(len(variants))
        call, group = random_call(rng, variants[near]), variants[near].group
        fitting = [i for i, v in enumerate(variants) if v.group == group and v.accepts(call)]
        # `max` keeps the first of equals, which is manifest order.
        expected = max(fitting, key=lambda i: variants[i].specificity(), default="miss")
        if fitting and variants[expected].skips(call):
            expected = None
        assert outcome(functions[group], call) == expected, call
        seen["miss" if not fitting else "one" if len(fitting) == 1 else "several"] += 1

        if all(value.device == (CPU, 0) for value in call if isinstance(value, FakeTensor)):
            given = [info_of(value) if isinstance(value, FakeTensor) else value for value in call]
            assert (not mismatches(members[near].signature, given)) == (near in fitting), call
    assert min(seen["miss"], seen["one"], seen["several"]) > 10, seen


@pytest.mark.parametrize("seed", range(5))
def test_what_is_recorded_of_a_call_is_judged_as_the_call_itself(seed, tmp_path):
    rng = random.Random(seed)
    ranks = [rng.randint(1, 2), *[1, 0][: min(seed, 2)]]
    variants = [random_variant(rng, ranks) for _ in range(30)]
    variants = [with_newer_kinds(rng, one) if seed >= 3 else one for one in variants]
    members = [LibraryVariant({}, 0, f"v{i}", signature_of(v)) for i, v in enumerate(variants)]
    load(members, tmp_path)
    native = Native(ctypes.CDLL(str(tmp_path / "library.so")))
    kernel = Kernel("k", "k.yaml", [], [], {}, [], {}, {}, "")
    pairs = [(a, b) for a in range(30) for b in range(30) if a != b]
    held = [(a, b) for a, b in pairs if holds(members[a].signature, members[b].signature)]

    def verdicts(call):
        return [not mismatches(member.signature, call) for member in members]

    def judged_like(one, verdicts):
        """An integer's value is recorded only if the variant that met the call names it."""
        known = set(members[one].signature.tied)
        return [v for v, m in zip(verdicts, members, strict=True) if known >= {*m.signature.tied}]

    seen = Counter()
    for _ in range(500):
        near = rng.randrange(len(variants))
        call = random_call(rng, variants[near])
        if any(value.device != (CPU, 0) for value in call if isinstance(value, FakeTensor)):
            continue
        expected = [variant.accepts(call) for variant in variants]
        given = [info_of(v) if isinstance(v, FakeTensor) else v for v in call]
        assert verdicts(given) == expected, call
        reduced = stand_ins(given, members[near].signature)
        assert judged_like(near, verdicts(reduced)) == judged_like(near, expected), call
        assert all(expected[a] for a, b in held if expected[b]), call
        if superset := diagnose(kernel, members[near].signature, given).superset:
            assert not mismatches(superset, given), call
            seen["superset"] += not expected[near]

        launches = (ctypes.c_uint64 * len(members))()
        recorder = CallSampler(Pattern("", "k", 0, {}, "host"), native, launches)
        hooks = ctypes.addressof(launches), 0, None, None, *recorder.bind_arguments
        function = native.bind(0, 0, *hooks)
        if [outcome(function, call) for _ in range(2)] != ["miss", "miss"]:
            ((activity, _),) = recorder.drain()
            (recorded,) = activity.calls
            assert (activity.count, activity.partial) == (2, False)
            served = next(
                i for i, m in enumerate(members) if m.signature == activity.pattern.superset
            )
            assert judged_like(served, verdicts(recorded)) == judged_like(served, expected), call
            seen["hit"] += 1
    assert min(seen["hit"], seen["superset"]) > 10, seen
    assert held or seed


def test_each_of_two_thousand_fixed_sizes_finds_its_own_variant(tmp_path):
    def member(number, size):
        return LibraryVariant(
            {}, 0, f"v{number}", Signature((Tensor("x", "int8", (size,), (0,), 1, True),))
        )

    launch = load([member(0, "n"), *(member(n, n) for n in range(1, 2001))], tmp_path)["launch"]
    answers = [launch(FakeTensor("int8", (n,), (1,))) for n in range(1, 2003)]
    assert answers == [*range(1, 2001), 0, 0]


def test_an_offset_from_no_memory_is_refused(tmp_path):
    signature = Signature((Tensor("x", "int8", ("n",), (0,), 1, True),))
    launch = load([LibraryVariant({}, 0, "v7", signature)], tmp_path)["launch"]
    calls = [[FakeTensor("int8", (3,), (1,), address, offset=64)] for address in (4096, 0)]
    assert [outcome(launch, call) for call in calls] == [7, "miss"]


def test_names_and_labels_stay_text_in_generated_code(tmp_path):
    nasty = '"); abort(); /* \\ \n é ??/'
    signature = Signature((Tensor("int", "int8", ("while",), (0,), 1, True),))
    library = load([LibraryVariant({"mode": nasty}, 0, "v7", signature)], tmp_path, kernel=nasty)
    assert library["launch"](FakeTensor("int8", (3,), (1,))) == 7
    with pytest.raises(RuntimeError) as caught:
        library["launch"]()
    assert nasty in str(caught.value)
