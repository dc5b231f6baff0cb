"""The JSON messages between clients and workers: jobs, and the answers to them.

msgspec checks their structure. The text is left to `json`, which unlike msgspec accepts file names
that are not valid UTF-8.
"""

import base64
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, ValidationError, convert, to_builtins

from aot.base.digests import digest_json
from aot.builder.jobs import CompileJob, PackagesJob, PathsJob, UnitJob
from aot.errors import AotError
from aot.formats.recipe import Context, Recipe
from aot.jobs.forkserver import CompileLimits
from aot.jobs.outcome import CompileResult
from aot.jobs.protocol import Job
from aot.link.parts import LinkJob
from aot.measure.jobs import MeasureJob, MeasureResult
from aot.model.description import Description

# Raise this when jobs or answers change. A client and a worker must have the same.
FORMAT = 3
TASK = "aot.job"

_ObjectKey = Annotated[str, Meta(pattern=r"\Acache/objects/[0-9a-f]{64}/[0-9a-f]{64}\Z")]


class MalformedJob(AotError):
    """A message is not a job that this version understands."""


class Ticket(Struct, frozen=True):
    """Identifies one submission of a job, and so says where its answer goes."""

    build: Annotated[str, Meta(pattern=r"\A[0-9A-Za-z-]{1,64}\Z")]
    number: int

    def __str__(self) -> str:
        return f"{self.build}:{self.number}"


class Answer(Struct, omit_defaults=True):
    """A worker's reply to one ticket. `status` is one of:

    - done: the field that the job's `result_field` names holds the result.
    - busy: another build is running the same job. Submit it again when that one ends.
    - returned: the job was not run, through no fault of its own. Submit it again.
    - refused: this job cannot be run.
    - unable: this worker can run no job of this build, so the build should stop.
    """

    status: Literal["done", "busy", "returned", "refused", "unable"]
    reason: str = ""
    worker: str | None = None
    number: int = -1  # the ticket's
    packages: dict[str, str] | None = None
    outcome: CompileResult | None = None
    damaged: list[str] | None = None
    measured: MeasureResult | None = None

    def result(self, job: Job[Any]) -> Any:
        if self.outcome:
            return replace(self.outcome, worker=self.worker)
        if self.measured:
            return replace(self.measured, worker=self.worker)
        return getattr(self, job.result_field)


def lease_name(job: Job[Any], ticket: Ticket) -> str:
    """Jobs with the same result share a lease, so only one of them runs at a time."""
    return digest_json(job.identity or str(ticket))


def encode(
    job: Job[Any], ticket: Ticket, *, again: bool = False, alone: bool = False
) -> dict[str, Any]:
    """`again` says that the job was sent before, and `alone` that it needs a worker to itself."""
    # Recipes and descriptions travel in their stored formats.
    body = {
        name: value.to_json() if isinstance(value, Recipe | Description) else to_builtins(value)
        for name, value in vars(job).items()
        if value is not None
    }
    header = {"format": FORMAT, "kind": job.kind, "again": again, "alone": alone}
    return {**header, **to_builtins(ticket), **body}


def envelope(message: Any, ticket: Ticket, queue: str, priority: int) -> str:
    """The text that calls `TASK` with `message`, in version 2 of Celery's protocol.

    Celery's own `send_task` takes many times as long, and a round trip to Redis for each job.
    """
    body = base64.b64encode(json.dumps([[message], {}, {}]).encode()).decode()
    properties = {
        "body_encoding": "base64",
        "delivery_tag": str(ticket),
        "delivery_info": {"exchange": "", "routing_key": queue},
        "priority": priority,
    }
    headers = {"lang": "py", "task": TASK, "id": str(ticket)}
    kind = {"content-type": "application/json", "content-encoding": "utf-8"}
    return json.dumps({"body": body, **kind, "headers": headers, "properties": properties})


def decode_ticket(message: Any) -> Ticket:
    try:
        return convert(message, Ticket)
    except ValidationError:
        raise MalformedJob("the message names no build to answer to") from None


def decode_job(message: dict[str, Any]) -> Job[Any]:
    if message.get("format") != FORMAT:
        raise MalformedJob(f"the job's format is not {FORMAT}. Give all the same cute-aot.")
    try:
        return _DECODERS[message["kind"]](message)
    except ValidationError as error:
        raise MalformedJob(f"the job is malformed: {error}") from None
    except (TypeError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise MalformedJob(f"the job is malformed: {type(error).__name__}") from None


def _compile_job(message: dict[str, Any]) -> CompileJob:
    recipe = Recipe.from_json(message["recipe"])
    # `from_json` trusts its input, and these values become paths and environment variables.
    convert(message["recipe"]["context"], Context)
    convert((recipe.variant.arch, recipe.variant.env), tuple[str, dict[str, str]])
    return CompileJob(recipe, convert(message["limits"], CompileLimits))


def _link_job(message: dict[str, Any]) -> LinkJob:
    objects, key = convert((message["objects"], message["key"]), tuple[list[_ObjectKey], str])
    return LinkJob(Description.from_json(message["description"]), objects, key)


def _packages_job(message: dict[str, Any]) -> PackagesJob:
    job = convert(message, PackagesJob)
    if not all(name.isidentifier() for name in job.imports):
        raise ValidationError("an import is not the name of a top-level package")
    return job


_DECODERS: dict[str, Callable[[dict[str, Any]], Job[Any]]] = {
    "compile": _compile_job,
    "unit": lambda message: convert(message, UnitJob),
    "link": _link_job,
    "probe": _packages_job,
    "paths": lambda message: convert(message, PathsJob),
    **dict.fromkeys(("verify", "tune"), lambda message: convert(message, MeasureJob)),
}
