"""Choose where jobs run: on this machine, or on the fleet if there is a broker."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aot.errors import AotError
from aot.jobs.progress import Progress
from aot.measure.jobs import MeasureExecutor, MeasureJob, MeasureResult
from aot.store import Store


@contextmanager
def needs_client_extra(verb: str, error: type[AotError] = AotError) -> Iterator[None]:
    """Turn a failed import of the fleet's libraries into advice on what to install."""
    try:
        yield
    except ModuleNotFoundError as missing:
        raise error(
            f"{verb} with a broker needs {missing.name}. "
            "Install cute-aot with its `client` extra: pip install '.[client]'."
        ) from None


def open_measure_executor(store: Store, broker: str | None) -> MeasureExecutor:
    if not broker:
        from aot.measure.local import LocalMeasureExecutor

        return LocalMeasureExecutor(store)
    with needs_client_extra("measuring"):
        from aot.fleet.client import FleetMeasureExecutor
    return FleetMeasureExecutor(broker)


def run_jobs(
    executor: MeasureExecutor, jobs: Sequence[MeasureJob], verb: str, show_progress: bool
) -> Iterator[tuple[MeasureJob, MeasureResult]]:
    """Yield each job with its result, as they finish."""
    progress = Progress(verb, len(jobs), show_progress)
    for index, result in executor.run(jobs):
        progress.advance()
        yield jobs[index], result
