"""Carry the cache's variables to workers whose launcher does not copy the environment."""

import json
import os
from collections.abc import Mapping
from typing import Any

from aot.base.logs import tolerating
from aot.base.redaction import redact
from aot.cache import PREPARED_VARIABLE, WRAPPED_VARIABLE
from aot.cache.surroundings import RECORDING_VARIABLES

_PREFIXES = (
    "AOT_JIT",
    "AOT_STORE",
    "AOT_CACHE_",
    "AOT_S3_",
    "AOT_TRUSTED_",
    "AOT_LOG",
    "AOT_METRICS_",
)


def for_open_mpi(env: Mapping[str, str]) -> dict[str, str]:
    """Return a variable that `cute_aot_jit` unpacks. Other nodes get only names like this one."""
    return {"OMPI_AOT_JIT": json.dumps(_carried(env))}


def reach_ray(job_config: Any) -> None:
    """Add the variables to every job's runtime environment, which its workers start with."""
    with tolerating("carry the cache to Ray's workers"):
        serialize = job_config.JobConfig._serialize

        # This comes after Ray has merged the job's environments, and has looked for conflicts.
        def with_variables(job: Any) -> Any:
            with tolerating("carry the cache to Ray's workers"):
                given = job.runtime_env or {}
                variables = _carried(os.environ) | (given.get("env_vars") or {})
                job.set_runtime_env({**given, "env_vars": variables})
            return serialize(job)

        job_config.JobConfig._serialize = with_variables


def _carried(env: Mapping[str, str]) -> dict[str, str]:
    """Launchers log what they carry, so an address with a password stays behind."""
    recording = RECORDING_VARIABLES if env.get(PREPARED_VARIABLE) else ()
    names = {name for name in env if name.startswith(_PREFIXES) or name in recording}
    kept = sorted(names - {WRAPPED_VARIABLE})
    return {name: env[name] for name in kept if "URL" not in name or redact(env[name]) == env[name]}
