"""The table of facts about GPUs, and the text by which a user names one.

The limits of each compute capability are those of libcu++'s `cuda/__device/arch_traits.h`. The
models are from XLA's device descriptions in `xla/backends/gpu/target_config/specs`, except for the
H100 SXM and the H200, which are as torch reports them. A fact with no source is left out.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from aot.errors import UsageError
from aot.model.arch import HOST, TARGETS, find_arch, shared_memory_limit, split_arch

_RESERVED_SHARED_MEMORY = 1024
_EVERY_CHIP = {
    "warp_size": 32,
    "threads_per_block": 1024,
    "registers_per_block": 65536,
    "registers_per_multiprocessor": 65536,
    "shared_memory_per_block": 49152,
    "reserved_shared_memory": _RESERVED_SHARED_MEMORY,
}
# The most threads and blocks that one multiprocessor holds, by compute capability.
_RESIDENT = {
    **dict.fromkeys((80, 90, 100, 103), (2048, 32)),
    **dict.fromkeys((86, 87), (1536, 16)),
    **dict.fromkeys((89, 110, 120, 121), (1536, 24)),
}
_INTEGRATED = 87, 110, 121  # Orin, Thor and GB10 share the host's memory.


class Model(NamedTuple):
    chip: int
    name: str | None
    multiprocessors: int
    l2_cache: int
    memory: int | None  # It varies a little with the driver.


MODELS = {
    "a100": Model(80, "NVIDIA A100-SXM4-80GB", 108, 41943040, 85100068864),
    "rtx-a6000": Model(86, "NVIDIA RTX A6000", 84, 6291456, 51041271808),
    "h100": Model(90, "NVIDIA H100 80GB HBM3", 132, 52428800, 85017493504),
    "h100-pcie": Model(90, "NVIDIA H100 PCIe", 114, 52428800, 84942979072),
    "h200": Model(90, "NVIDIA H200", 132, 62914560, 150109880320),
    "b200": Model(100, "NVIDIA B200", 148, 132644864, 191502876672),
    "gb200": Model(100, "NVIDIA GB200", 152, 135528448, 197897617408),
    "b300": Model(103, "NVIDIA B300 SXM6 AC", 148, 132644864, 287416123392),
    "gb300": Model(103, "NVIDIA GB300", 152, 135528448, 297020948480),
    "rtx-pro-6000": Model(120, None, 188, 134217728, None),
}
# The model that answers for a bare architecture. Each such answer is reported.
_USUAL = {80: "a100", 90: "h100", 100: "b200", 103: "b300"}

_VALUES = ("name", "multiprocessors", "l2_cache", "memory", "free_memory", "driver")
_CLUSTERS = re.compile(r"clusters_of_[1-9][0-9]?")


@dataclass(frozen=True)
class GpuModel:
    text: str  # `parse_gpu` gives this GPU for it
    chip: int
    facts: Mapping[str, int | str]  # those of the chip, and those that the user named
    usual_model: str | None  # It supplies other facts if the user named no model.


def can_be_named(fact: str) -> bool:
    return fact in _VALUES or bool(_CLUSTERS.fullmatch(fact))


def models_of(chip: int) -> list[str]:
    return [key for key, model in MODELS.items() if model.chip == chip]


def facts_of(model: str) -> dict[str, int | str]:
    return {fact: value for fact, value in MODELS[model]._asdict().items() if value is not None}


def parse_gpu(text: str, source: str) -> GpuModel:
    """Read an architecture or a model, and any values after it. Errors name `source`.

    >>> parse_gpu("sm_89,multiprocessors=142", "--arch").facts["multiprocessors"]
    142
    """
    head, *values = (part.strip() for part in text.split(","))
    head, arch = head.lower(), find_arch(head)
    if head in MODELS:
        chip, facts, usual = MODELS[head].chip, facts_of(head), None
    elif arch and arch in TARGETS and arch != HOST:
        head, chip, facts = arch, split_arch(arch)[0], {}
        usual = _USUAL.get(chip)
    else:
        raise UsageError(
            f"{source} is {text!r}, which is no GPU. Name an architecture, such as sm_90a, "
            f"or one of these models: {', '.join(MODELS)}."
        )
    facts |= _limits(chip) | dict(_parse_value(value, source) for value in values)
    return GpuModel(",".join([head, *values]), chip, facts, usual)


def _limits(chip: int) -> dict[str, int]:
    facts = _EVERY_CHIP | {"major": chip // 10, "minor": chip % 10, "has_clusters": int(chip >= 90)}
    facts["is_integrated"] = int(chip in _INTEGRATED)
    if shared := shared_memory_limit(f"sm_{chip}"):
        facts["shared_memory_opt_in"] = shared
        facts["shared_memory_per_multiprocessor"] = shared + _RESERVED_SHARED_MEMORY
    if chip in _RESIDENT:
        facts["threads_per_multiprocessor"], facts["blocks_per_multiprocessor"] = _RESIDENT[chip]
    return facts


def _parse_value(text: str, source: str) -> tuple[str, int | str]:
    fact, _, value = (part.strip() for part in text.partition("="))
    if not can_be_named(fact):
        raise UsageError(
            f"{source} sets {fact!r}, which is unknown. "
            f"Choose from: {', '.join(_VALUES)}, clusters_of_N."
        )
    if fact == "name" and value:
        return fact, value
    if not re.fullmatch("[1-9][0-9]*", value):
        wanted = "the device's name" if fact == "name" else "a whole number above 0"
        raise UsageError(f"{source} sets {fact} to {value!r}. Write {wanted}.")
    return fact, int(value)
