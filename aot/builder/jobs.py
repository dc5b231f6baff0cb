"""A build's jobs: look up packages and paths, and compile a recipe or a recorded unit."""

from dataclasses import dataclass
from typing import Any

from aot.base.digests import digest_json
from aot.formats.recipe import Recipe
from aot.jobs.forkserver import CompileLimits
from aot.jobs.outcome import CompileResult
from aot.jobs.protocol import Job


@dataclass(frozen=True)
class PackagesJob(Job[dict[str, str]]):
    """Find the digest of each installed package that `imports` reach."""

    imports: tuple[str, ...]

    kind, result_field, urgent = "probe", "packages", True
    action = "look up the kernel's packages"


@dataclass(frozen=True)
class PathsJob(Job[dict[str, str]]):
    """Find the state of each path that cached compiles looked for outside their keys."""

    names: tuple[str, ...]

    kind, result_field, urgent = "paths", "packages", True
    action = "check the files that the kernel's packages look for"


@dataclass(frozen=True)
class CompileJob(Job[CompileResult]):
    """Compile a recipe, and put the object in the store under the recipe's key."""

    recipe: Recipe
    limits: CompileLimits

    kind, result_field = "compile", "outcome"

    @property
    def key(self) -> str:
        return self.recipe.key

    @property
    def identity(self) -> str:
        return self.key

    def failure(self, reason: str, worker: str | None) -> CompileResult:
        return CompileResult(error=reason, worker=worker)

    def log_fields(self, result: CompileResult | None) -> dict[str, Any]:
        variant = self.recipe.variant
        fields = {"kernel": variant.kernel, "arch": variant.arch, "key": self.recipe.key}
        return fields | _status(result)


@dataclass(frozen=True)
class UnitJob(Job[CompileResult]):
    """Compile a recorded unit, and put its code in the store under `key`."""

    compiler: str
    kernel: str
    unit: dict[str, str]
    recorders: list[dict[str, str]]  # the toolchains that recorded it. The job needs one of them
    toolchain: dict[str, str]  # the parts of the toolchain that the build planned with
    limits: CompileLimits

    kind, result_field = "unit", "outcome"

    @property
    def key(self) -> str:
        return f"cache/lowered/{digest_json([self.unit, self.recorders, self.toolchain])}"

    @property
    def identity(self) -> str:
        return self.key

    def failure(self, reason: str, worker: str | None) -> CompileResult:
        return CompileResult(error=reason, worker=worker)

    def log_fields(self, result: CompileResult | None) -> dict[str, Any]:
        return {"kernel": self.kernel, "key": self.key, **_status(result)}


def _status(result: CompileResult | None) -> dict[str, Any]:
    if result is None:
        return {}
    status = "cached" if result.cached else "failed" if result.error else "compiled"
    return {"status": status, "reason": result.error}
