"""Define how a variant is verified: its reference function and its inputs."""

from dataclasses import asdict, dataclass, field
from typing import Any

from aot.formats.recipe import SourceFiles
from aot.model.variant import Import, Variant

# The prefix of each `tune` axis in a release of tuning candidates. No other axis has a dot.
TUNE_PREFIX = "tune."


@dataclass(frozen=True)
class CheckSpec:
    """A manifest's verification keys. They are not in the recipe, so an edit compiles nothing."""

    reference: str | None = None
    tolerance: dict[str, dict[str, float]] = field(default_factory=dict)  # by output: rtol, atol
    samples: list[dict[str, int]] = field(default_factory=list)
    # By argument: a `value`, a `function`, or a `min` and a `max`, which are numbers or terms.
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    fault: str | None = None  # what is wrong with these keys in the manifest
    sources: SourceFiles | None = None  # the files of `imports`, once the build has read them

    @property
    def imports(self) -> tuple[Import, ...]:
        if self.fault:
            return ()
        named = self.reference, *(rule.get("function") for rule in self.inputs.values())
        return tuple(Import.parse(text) for text in named if text)

    def covers(self, variant: Variant) -> bool:
        """Whether the variant has a reference, named or derived."""
        return self.reference is not None or variant.kind == "expr"

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "CheckSpec":
        parts = dict(data["tolerance"]), list(data["samples"]), dict(data["inputs"])
        sources = data["sources"] and SourceFiles(**data["sources"])
        return cls(data["reference"], *parts, data["fault"], sources)


NO_CHECK = CheckSpec()
