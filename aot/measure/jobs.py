"""The jobs that need a device: verify a variant, and time tuning candidates."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal, Protocol

from aot.base.digests import is_digest
from aot.errors import UsageError
from aot.jobs.protocol import Executor, Job
from aot.measure.results import UNVERIFIED, Verdict
from aot.model.arch import TARGETS, runnable


@dataclass(frozen=True)
class Device:
    model: str
    chip: int  # the compute capability; 0 is the CPU
    ordinal: int = 0
    uuid: str = ""

    @property
    def archs(self) -> list[str]:
        return runnable(self.chip, TARGETS)


@dataclass(frozen=True)
class MeasureSettings:
    seed: int = 0
    timeout: float = 30.0  # seconds, for one launch
    fresh: bool = False  # ignore cached results

    def __post_init__(self) -> None:
        if not 0 < self.timeout < math.inf:
            raise UsageError(f"the timeout is {self.timeout}, and must be a number above 0.")


@dataclass(frozen=True)
class MeasureResult:
    """A verdict for each of a job's positions.

    After `tune`, the time of a verified candidate is its geometric mean over the samples.
    """

    verdicts: list[Verdict]
    cached: bool = False
    noise: float = 0.0  # the typical standard error of those times, as a fraction
    worker: str | None = None

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "MeasureResult":
        verdicts = [Verdict.from_json(item) for item in data["verdicts"]]
        return cls(verdicts, bool(data["cached"]), float(data["noise"]), data["worker"])


@dataclass(frozen=True)
class MeasureJob(Job[MeasureResult]):
    """`verify` checks one variant of a library. `tune` checks and times several candidates."""

    kind: Literal["verify", "tune"]
    release: str
    machine: str
    kernel: str
    arch: str
    positions: tuple[int, ...]  # indexes into the library's recipes
    settings: MeasureSettings
    platform: str | None = None  # None unless the release has several

    result_field = "measured"

    def __post_init__(self) -> None:
        if not is_digest(self.release) or min(self.positions, default=-1) < 0:
            raise ValueError("a job needs a release's digest and at least one variant")

    @property
    def identity(self) -> dict[str, Any]:
        return asdict(self)

    @property
    def action(self) -> str:
        return f"{self.kind} {self.kernel}"

    def failure(self, reason: str, worker: str | None) -> MeasureResult:
        verdict = Verdict(UNVERIFIED, f"the fleet could not run it: {reason}")
        return MeasureResult([verdict] * len(self.positions), worker=worker)

    def log_fields(self, result: MeasureResult | None) -> dict[str, Any]:
        fields = {"kernel": self.kernel, "arch": self.arch}
        if result is None:
            return fields
        states, device = [one.state for one in result.verdicts], result.verdicts[0].device
        return {**fields, "states": states, "device": device, "cached": result.cached}


class MeasureExecutor(Executor, Protocol):
    """An executor that knows which architectures its devices can run."""

    def why_unavailable(self, machine: str | None, arch: str) -> str | None:
        """Why no device can run `arch`, or None if one can. `machine` is the host's CPU type."""
