"""`exclude` gives what a search of every combination gives, with no such search."""

import itertools
import json
import random

import pytest
from projects import MANIFEST

import aot
from aot.manifest import load

HEAD = MANIFEST[: MANIFEST.index("matrix:")] + "args: {x: {dtype: float32, shape: [n]}}\n"


def points(project, **keys):
    text = HEAD + "".join(f"{key}: {json.dumps(value)}\n" for key, value in keys.items())
    (manifest,) = load([project.write("shift.yaml", text)])
    return [point.labels | point.tuned for point in manifest.points]


def test_each_variant_gets_its_first_combination_that_no_rule_excludes(project):
    rng, axes = random.Random(0), {name: [0, 1, 2] for name in "abtuv"}
    matrix, tune = ({name: axes[name] for name in names} for names in ("ab", "tuv"))
    for _ in range(150):
        rules = [
            {name: rng.sample(range(3), rng.randint(1, 2)) for name in rng.sample([*axes], size)}
            for size in rng.choices([1, 2, 3, 4], [1, 4, 4, 2], k=rng.randint(1, 12))
        ]
        expected = {}
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            if not any(all(point[name] in rule[name] for name in rule) for rule in rules):
                expected.setdefault(values[:2], point)
        if expected:
            assert points(project, matrix=matrix, tune=tune, exclude=rules) == [*expected.values()]
        else:
            with pytest.raises(aot.ManifestError, match="excludes every variant"):
                points(project, matrix=matrix, tune=tune, exclude=rules)


def test_rules_are_not_tried_on_every_combination_of_tune(project):
    """There are 10**30 of them."""
    tune = {f"t{i}": [*range(10)] for i in range(30)}
    rules = [{"a": 1}, {"a": 2, "t29": [*range(10)]}, {"t0": [*range(9)]}, {"t28": 0, "t0": 9}]
    (point,) = points(project, matrix={"a": [1, 2, 3]}, tune=tune, exclude=rules)
    assert point == {"a": 3, **dict.fromkeys(tune, 0), "t0": 9, "t28": 1}


def test_rules_that_make_a_puzzle_are_refused(project):
    """No two of 12 axes may have the same one of 11 values."""
    tune = {f"t{i}": [*range(11)] for i in range(12)}
    rules = [{a: v, b: v} for a, b in itertools.combinations(tune, 2) for v in range(11)]
    with pytest.raises(aot.ManifestError, match=r"exclude: .* Simplify them"):
        points(project, tune=tune, exclude=rules)
