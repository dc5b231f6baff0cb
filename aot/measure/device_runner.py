"""Run measure jobs on one device, and cache their results in the store."""

import fcntl
import logging
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from aot.base.digests import digest_json
from aot.errors import AotError, StoreError, UsageError
from aot.formats import checksummed
from aot.measure.jobs import Device, MeasureJob, MeasureResult
from aot.measure.process import DeviceProcess
from aot.measure.results import FAILED, UNVERIFIED, VERIFIED, Verdict
from aot.measure.workspace import Workspace
from aot.store import Store

_log = logging.getLogger(__name__)


class DeviceRunner:
    """Reuses one child process until a variant crashes it. Use it from one thread at a time."""

    def __init__(self, store: Store, device: Device) -> None:
        self.device, self._store = device, store
        self.used_at = time.monotonic()
        self._workspace: Workspace | None = None
        self._process: DeviceProcess | None = None
        self._stopped = False

    def run(self, job: MeasureJob) -> MeasureResult:
        try:
            self._workspace = workspace = self._workspace or Workspace(self._store)
            checked = [self._verify(workspace, job, position) for position in job.positions]
            verdicts, cached = [one for one, _ in checked], all(hit for _, hit in checked)
            measured = MeasureResult(verdicts, cached)
            if job.kind == "tune" and any(one.state == VERIFIED for one in verdicts):
                measured = self._time_candidates(workspace, job, measured)
        except OSError as error:
            raise AotError(f"cannot stage a variant: {error}. Check TMPDIR.") from None
        finally:
            self.used_at = time.monotonic()
        named = [replace(one, device=self.device.model) for one in measured.verdicts]
        return replace(measured, verdicts=named)

    def stop(self) -> None:
        """Make the running job raise. Any thread may call this."""
        self._stopped = True
        if process := self._process:
            process.kill()

    def release(self) -> None:
        """End the child process, and remove its scratch folder."""
        if self._process:
            self._process.close()
        if self._workspace:
            self._workspace.close()
        self._process = self._workspace = None

    def _verify(self, workspace: Workspace, job: MeasureJob, position: int) -> tuple[Verdict, bool]:
        if fault := workspace.variant(job, position).check.fault:
            return Verdict(FAILED, fault), False
        result, cached = self._request(workspace, job, "verify", [position])
        return Verdict.from_json(result["verdict"]), cached

    def _time_candidates(
        self, workspace: Workspace, job: MeasureJob, checked: MeasureResult
    ) -> MeasureResult:
        verdicts, noises = list(checked.verdicts), [0.0]
        verified = [index for index, one in enumerate(verdicts) if one.state == VERIFIED]
        result, cached = self._request(workspace, job, "time", [job.positions[i] for i in verified])
        for turn, index in enumerate(verified):
            if "verdict" in result:
                broken = Verdict.from_json(result["verdict"])
                verdicts[index] = Verdict(UNVERIFIED, f"while all were timed, {broken.reason}")
            elif timings := result["timings"][turn]:
                mean = statistics.geometric_mean(microseconds for microseconds, _ in timings)
                verdicts[index] = replace(verdicts[index], microseconds=round(mean, 2), timed_at={})
                noises.append(statistics.fmean(noise for _, noise in timings))
            else:
                verdicts[index] = Verdict(UNVERIFIED, "it refuses a sample that others accept")
        return MeasureResult(
            verdicts, cached and checked.cached, statistics.median(noises[1:] or noises)
        )

    def _request(
        self, workspace: Workspace, job: MeasureJob, action: str, positions: list[int]
    ) -> tuple[dict[str, Any], bool]:
        """The child's result, and whether it came from the cache."""
        seed, identities = job.settings.seed, [workspace.identity(job, one) for one in positions]
        key = f"cache/results/{digest_json([action, identities, self.device.model, seed])}"
        if not job.settings.fresh and (record := checksummed.read_cached(self._store, key)):
            return record.header, True
        request = {
            "do": action,
            "seed": seed,
            "subjects": [workspace.subject(job, p) for p in positions],
        }
        with _lock_device(self.device):
            if self._process is None or not self._process.alive:
                if self._process:
                    self._process.close()
                _log.info("starting a measuring process on %s", self.device.model)
                self._process = DeviceProcess(self.device, workspace.folder)
            result = {} if self._stopped else self._process.request(request, job.settings.timeout)
        if self._stopped:
            raise AotError("measuring was stopped.")
        # A crash or a hang may be the machine's fault, so it is not cached.
        if result["cacheable"]:
            with suppress(StoreError, UsageError):  # a read-only store
                checksummed.write(self._store, key, result)
        return result, False


@contextmanager
def _lock_device(device: Device) -> Iterator[None]:
    """Take turns with other workers and commands on this machine, which would distort times."""
    with ExitStack() as stack:
        if device.uuid:
            path = os.path.join(tempfile.gettempdir(), f"aot-gpu-{device.uuid}.lock")
            with suppress(OSError):
                # Linux refuses O_CREAT on another user's file in /tmp.
                create = 0 if os.path.exists(path) else os.O_CREAT
                descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | create, 0o444)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
