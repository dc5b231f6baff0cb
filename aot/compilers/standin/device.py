"""Answer queries from a GPU's facts, and keep note of every assumption and refusal."""

import os
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

from aot.compilers.standin import gpus
from aot.errors import AotError

# The frames of these packages only pass a query on.
_RELAYS = ("aot", "torch", "cuda", "cutlass", "triton", "tvm_ffi", *sys.stdlib_module_names)


class UnansweredQuery(AotError, RuntimeError):
    """The program asked the stand-in for something that only a real GPU knows."""


def returning(value: object) -> Callable[..., Any]:
    return lambda *args, **keywords: value


nothing = returning(None)


class StandIn:
    """One GPU. `setting` is where the user names it, and `on_note` gets each new note."""

    def __init__(
        self, gpu: gpus.GpuModel, setting: str, on_note: Callable[[str], None] = lambda note: None
    ) -> None:
        self.gpu, self._setting, self._on_note = gpu, setting, on_note
        self.notes: dict[str, str] = {}  # by their subject

    def fact(self, name: str, query: str) -> Any:
        """Return the fact `name`, which the program asked for as `query`."""
        gpu = self.gpu
        if name in gpu.facts:
            return gpu.facts[name]
        fix = f"`{self._setting}{gpu.text},{name}=...`"
        if name == "free_memory":
            self.note(name, f"assumed that all memory is free, for {_asker()}. Or give {fix}.")
            return self.fact("memory", query)
        usual = gpus.facts_of(gpu.usual_model) if gpu.usual_model else {}
        if name not in usual:
            self.refuse(query, f"Give your GPU's value: {fix}." if gpus.can_be_named(name) else "")
        models = ", ".join(gpus.models_of(gpu.chip))
        self.note(
            name,
            f"assumed {name}={usual[name]}, as on the {gpu.usual_model}, for {_asker()}. GPUs of "
            f"one architecture differ in this. Name your model ({models}), as in "
            f"`{self._setting}{gpu.usual_model}`, or the value: {fix}.",
        )
        return usual[name]

    def active_clusters(self, size: int, query: str) -> int:
        """Return how many clusters of `size` blocks run at once, with a multiprocessor each."""
        if not self.gpu.facts["has_clusters"]:
            self.refuse(query, "This architecture has no clusters.")
        # Multiprocessors come in pairs. Larger groups depend on which pairs of a chip are disabled.
        if size <= 2 and f"clusters_of_{size}" not in self.gpu.facts:
            return int(self.fact("multiprocessors", query)) // size
        return int(self.fact(f"clusters_of_{size}", query))

    def check_index(self, index: int | None) -> None:
        if index is not None and index > 0:
            self.refuse(f"device {index}", "It has one device. Record with a single GPU's share.")

    def refuse(self, query: str, advice: str = "") -> NoReturn:
        message = (
            f"the stand-in for {self.gpu.text} has no answer for {query}, which was asked for by "
            f"{_asker()}. {advice or 'Skip that call, or use a real GPU.'}"
        )
        # A library may catch the error and guess, so the user hears of it either way.
        self.note(query, message)
        raise UnansweredQuery(message)

    def refusal(self, query: str, advice: str = "") -> Callable[..., NoReturn]:
        """Return a function that refuses, to put in the place of one that needs a GPU."""
        return lambda *args, **keywords: self.refuse(query, advice)

    def note(self, subject: str, text: str) -> None:
        if subject not in self.notes:
            self.notes[subject] = text
            self._on_note(text)


def _asker() -> str:
    """Describe the innermost frame of a library or of the program."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (
        frame.f_globals.get("__name__", "").partition(".")[0] in _RELAYS
        or frame.f_code.co_name.startswith("nvml")
    ):
        frame = frame.f_back
    if frame is None:
        return "the DSL or torch"
    # Notes are stored with a build's objects, so they hold no absolute path.
    package = frame.f_globals.get("__package__")
    parts = [*(package.split(".") if package else ()), os.path.basename(frame.f_code.co_filename)]
    return f"{frame.f_code.co_name} ({'/'.join(parts)}:{frame.f_lineno})"
