"""The process that runs references and kernels, and may crash or hang doing so.

It reads one JSON request per line. It reports each step before starting it, so that the parent can
say which step crashed or hung, and then it sends the result.
"""

import functools
import json
import os
import resource
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from typing import Any

from aot.errors import AotError, CompatibilityError
from aot.formats.check import CheckSpec
from aot.loader import release
from aot.loader.interface import route_of
from aot.measure import compare
from aot.measure.arrays import CheckError
from aot.measure.backends import Backend, Host, Launch
from aot.measure.guarded import Guarded
from aot.measure.reference import Case, Cases
from aot.measure.results import FAILED, UNVERIFIED, VERIFIED, Verdict
from aot.measure.timing import Timing, time_launches
from aot.model import sizes, strides
from aot.model.labels import spell_point
from aot.model.sizes import Sample
from aot.model.variant import Variant

_PADDING = 3  # elements, between the rows of an awkward sample
_VERIFY_SECONDS = 0.02
_TUNE_SECONDS = 0.05  # for each candidate and sample
_NO_SAMPLE = "no sizes were found that meet its `require`. Give some in `samples`"


class _WrongResult(Exception):
    """The kernel ran to its end, and its result is wrong."""


class _OutOfBounds(_WrongResult):
    """The kernel wrote outside its outputs, so the process's memory may be corrupt."""


class _LaunchFault(Exception):
    """A launch failed."""


class _LoadedVariant:
    """One variant, in a release that holds only its library."""

    def __init__(self, request: dict[str, Any]) -> None:
        self.variant = Variant.from_json(request["variant"])
        self.check, self.labels = CheckSpec.from_json(request["check"]), dict(request["labels"])
        self.sources: str = request["sources"]
        store = request["store"]
        self._kernels = release.open(request["release"], store=store, cache_dir=f"{store}/.cache")
        self._kernels.preload()
        # With every axis named, no more specific variant can take its calls.
        self.launch = route_of(self._kernels.get(self.variant.kernel, **self.labels)).flat

    def launches(self) -> int:
        """How often the loader has launched this very variant."""
        counted = self._kernels.stats()["kernels"][self.variant.kernel]["variants"]
        alike = (one for one in counted if spell_point(one["labels"]) == spell_point(self.labels))
        return sum(one["launches"] for one in alike if one["arch"] == self.variant.arch)


class _Session:
    def __init__(self, send: Callable[[dict[str, Any]], None], host: bool) -> None:
        self._send, self._host, self._cases = send, host, Cases()
        self._at = ""

    @functools.cached_property
    def _backend(self) -> Backend:
        if self._host:
            return Host()
        from aot.measure.gpu import Gpu

        return Gpu()

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        """A `cacheable` result is repeatable. After a `fatal` one, this process must end."""
        self._at, cacheable, fatal = "", False, True
        try:
            self._backend.wait()
            subjects = [_LoadedVariant(item) for item in request["subjects"]]
            if request["do"] == "time":
                return self._time_candidates(subjects, request["seed"])
            return {
                "verdict": asdict(self._verify(subjects[0], request["seed"])),
                "cacheable": True,
            }
        except _WrongResult as error:
            verdict, cacheable = Verdict(FAILED, f"{self._at}{error}"), True
            fatal = isinstance(error, _OutOfBounds)
        except (_LaunchFault, CheckError) as error:
            verdict, fatal = Verdict(FAILED, f"{self._at}{error}"), isinstance(error, _LaunchFault)
        except MemoryError:
            verdict = Verdict(UNVERIFIED, f"{self._at}memory ran out. Give smaller `samples`")
        except AotError as error:
            verdict = Verdict(UNVERIFIED, f"this machine cannot run it: {error}")
        return {"verdict": asdict(verdict), "cacheable": cacheable, "fatal": fatal}

    def _verify(self, subject: _LoadedVariant, seed: int) -> Verdict:
        signature = subject.variant.signature
        timed = sizes.timed_samples(signature, subject.check.samples, host=self._host)
        timed.sort(key=lambda sample: sizes.elements(signature, sample.sizes))
        samples = [*sizes.edge_samples(signature, host=self._host), *timed]
        if not samples:
            return Verdict(UNVERIFIED, _NO_SAMPLE)
        informative = False
        for sample in samples:
            case = self._case(subject, sample, seed)
            informative = informative or any(map(compare.has_non_nan, case.expected.values()))
            with ExitStack() as stack:
                placed = self._place(subject, case, sample, stack)
                self._check(subject, case, placed)
                if sample is samples[-1]:
                    (timing,) = self._time([_launch(subject, case, placed)], _VERIFY_SECONDS)
        if not informative:
            return Verdict(UNVERIFIED, "the reference gave only NaN. Give it usable `inputs`")
        microseconds = round(timing.microseconds, 2)
        return Verdict(VERIFIED, None, None, len(samples), microseconds, samples[-1].sizes)

    def _time_candidates(self, subjects: Sequence[_LoadedVariant], seed: int) -> dict[str, Any]:
        """Time each candidate on the first one's samples. One that refuses a sample gets None."""
        first = subjects[0]
        samples = sizes.timed_samples(first.variant.signature, first.check.samples, host=self._host)
        timings: dict[_LoadedVariant, list[Timing]] = {
            subject: []
            for subject in subjects
            if all(_accepts(subject, sample) for sample in samples)
        }
        for sample in samples:
            with ExitStack() as stack:
                # Candidates share tensors where they can, so that none gets better addresses.
                shared: dict[object, dict[str, Guarded]] = {}
                launches = []
                for subject in timings:
                    case, args = self._case(subject, sample, seed), subject.variant.signature.args
                    if args not in shared:
                        shared[args] = self._place(subject, case, sample, stack)
                    launches.append(_launch(subject, case, shared[args]))
                measured = self._time(launches, _TUNE_SECONDS * len(launches))
            for own, timing in zip(timings.values(), measured, strict=True):
                own.append(timing)
        return {"timings": [timings.get(subject) for subject in subjects], "cacheable": True}

    def _case(self, subject: _LoadedVariant, sample: Sample, seed: int) -> Case:
        self._at = f"at {spell_point(sample.sizes)}: " if sample.sizes else ""
        self._send({"doing": f"{self._at}the reference"})
        variant, labels, check = subject.variant, subject.labels, subject.check
        return self._cases.make(variant, labels, check, subject.sources, sample, seed)

    def _place(
        self, subject: _LoadedVariant, case: Case, sample: Sample, stack: ExitStack
    ) -> dict[str, Guarded]:
        placed, signature = {}, subject.variant.signature
        steps = strides.choose(signature, sample.sizes, _PADDING * sample.awkward)
        for tensor in signature.tensors:
            values = case.given.get(tensor.name)
            if values is None:
                shape = sizes.shape_of(tensor.shape, sample.sizes)
                values = compare.poison(tensor, shape, case.expected.get(tensor.name))
            layout = steps[tensor.name], sample.awkward
            placed[tensor.name] = Guarded(tensor, values, *layout, self._backend, stack)
        return placed

    def _check(self, subject: _LoadedVariant, case: Case, placed: dict[str, Guarded]) -> None:
        before = subject.launches()
        with self._launching():
            _launch(subject, case, placed).run()
            self._backend.wait()
        if subject.launches() != before + 1:
            raise _LaunchFault("the loader did not launch this variant")
        results = {name: guarded.collect() for name, guarded in placed.items()}
        for _, stray in results.values():
            if stray:
                raise _OutOfBounds(stray)
        for name, expected in case.expected.items():
            output, bounds = placed[name], subject.check.tolerance.get(name, {})
            got = results[name][0]
            if problem := compare.compare(output.tensor, got, expected, output.values, bounds):
                raise _WrongResult(problem)

    def _time(self, launches: Sequence[Launch], seconds: float) -> list[Timing]:
        with self._launching():
            tick = functools.partial(self._announce, len(launches))
            return time_launches(self._backend, launches, seconds, tick)

    def _announce(self, launches: int) -> None:
        self._send({"doing": f"{self._at}the kernel", "launches": launches})

    @contextmanager
    def _launching(self) -> Iterator[None]:
        self._announce(1)
        try:
            yield
        except CompatibilityError:
            raise
        except Exception as error:
            raise _LaunchFault(f"the kernel faulted: {error}") from None
        self._send({"doing": f"{self._at}checking the result"})


def _accepts(subject: _LoadedVariant, sample: Sample) -> bool:
    signature = subject.variant.signature
    same = set(signature.variables) == sample.sizes.keys()
    return same and sizes.solve(signature, sample.sizes, sample.sizes) is not None


def _launch(subject: _LoadedVariant, case: Case, placed: dict[str, Guarded]) -> Launch:
    names = [arg.name for arg in subject.variant.signature.call]
    args = [placed[name] if name in placed else case.given.get(name) for name in names]
    in_place = [one for name, one in placed.items() if one.tensor.out and name in case.given]

    def prepare() -> None:
        for guarded in in_place:
            guarded.restore()

    return Launch(prepare, functools.partial(subject.launch, *args))


def main(host: bool) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # References and kernels may print or read, so the protocol moves off the standard streams.
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def send(message: dict[str, Any]) -> None:
        print(f"\n{json.dumps(message)}", file=replies, flush=True)

    session = _Session(send, host)
    for line in requests:
        result = session.answer(json.loads(line))
        sys.stdout.flush()
        send({"result": result})
