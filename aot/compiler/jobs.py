"""A build's jobs: look up packages and paths, compile a recipe or a recorded module, and link."""

from dataclasses import dataclass
from typing import Any

from aot.compiler.forkserver import CompileLimits
from aot.compiler.outcome import CompileResult
from aot.jobs.protocol import Job
from aot.model.description import Description
from aot.model.digests import digest_json
from aot.model.recipe import Recipe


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
    def identity(self) -> str:
        return self.recipe.key

    def failure(self, reason: str, worker: str | None) -> CompileResult:
        return CompileResult(error=reason, worker=worker)

    def log_fields(self, result: CompileResult | None) -> dict[str, Any]:
        variant = self.recipe.variant
        fields = {"kernel": variant.kernel, "arch": variant.arch, "key": self.recipe.key}
        return fields | _status(result)


@dataclass(frozen=True)
class LowerJob(Job[CompileResult]):
    """Compile a recorded module, and put its code in the store under `key`."""

    compiler: str
    kernel: str
    unit: dict[str, str]
    recorders: list[dict[str, str]]  # those that recorded it. The job needs one of them
    toolchain: dict[str, str]  # the parts of the toolchain that the build planned with
    limits: CompileLimits

    kind, result_field = "lower", "outcome"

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


@dataclass(frozen=True)
class LinkJob(Job[list[str]]):
    """Link objects, and put the library in the store under `key`.

    The result lists the objects that are missing or damaged. It is empty on success.
    """

    description: Description
    objects: list[str]  # their keys in the store
    key: str

    kind, result_field, urgent = "link", "damaged", True

    @property
    def identity(self) -> str:
        return self.key

    @property
    def action(self) -> str:
        return f"link {self.description.kernel}"

    def log_fields(self, result: list[str] | None) -> dict[str, Any]:
        return {"kernel": self.description.kernel, "arch": self.description.arch}


def link_job(description: Description, objects: list[str], linker: dict[str, str]) -> LinkJob:
    """A link job whose key covers everything that decides the library's bytes."""
    key = digest_json([description.to_json(), objects, linker])
    return LinkJob(description, objects, f"cache/libraries/{key}")
