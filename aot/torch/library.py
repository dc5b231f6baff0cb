"""Register operators with torch, in its namespace `aot`."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from aot.loader.interface import Parameter

_SCHEMA_TYPES = {"input": "Tensor", "float": "float", "int": "SymInt", "bool": "bool"}

# `torch.library.custom_op` adds Python layers for autograd and aliasing, which cost more than
# a launch. A `Library` goes from the dispatcher straight to one function.
LIBRARY = torch.library.Library("aot", "FRAGMENT")


def define_operator(
    stem: str,
    parameters: Sequence[Parameter],
    returns: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
) -> Any:
    # A release that is opened twice has two sets of counters, so each needs its own operator.
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    name = next(name for name in names if not hasattr(torch.ops.aot, name))
    listed = ", ".join(
        f"{_SCHEMA_TYPES.get(parameter.kind, f'Tensor(a{position}!)')} {parameter.name}"
        for position, parameter in enumerate(parameters)
    )
    # Without the second tag, Inductor may hand over a layout that no variant accepts.
    tags = torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides
    LIBRARY.define(f"{name}({listed}) -> {returns}", tags=tags)
    LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"aot::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.aot, name).default


def positions(parameters: Sequence[Parameter], kind: str) -> list[int]:
    return [position for position, parameter in enumerate(parameters) if parameter.kind == kind]
