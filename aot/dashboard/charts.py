"""Compute a chart's marks and ticks as percentages of its plot. `chart.html` draws them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from aot.dashboard.formatting import counted, duration, moment, number, percent
from aot.dashboard.reports.overview import Fetches, Rate, Saving

# A rate's axis starts at the highest of these that is below all its values.
_FLOORS = (0.9999, 0.999, 0.99, 0.9, 0.0)
_TICK_SECONDS = (300, 900, 3600, 6 * 3600, 86400, 2 * 86400, 7 * 86400)
_MAX_TIME_TICKS = 4.5
_UNITS = ((7200, 3600), (120, 60), (0, 1))


class _Point(NamedTuple):
    start: float  # of a step; all steps have the same length
    value: float | None
    text: str
    parts: Sequence[tuple[str, float]] = ()  # a bar's tones and amounts, from the bottom


class Tick(NamedTuple):
    at: float
    label: str


class Mark(NamedTuple):
    x: float
    y: float  # from the top


class Bar(NamedTuple):
    x: float
    y: float
    height: float
    tone: str


class Reading(NamedTuple):
    x: float
    when: str
    text: str


@dataclass(frozen=True)
class Chart:
    lines: list[list[Mark]]  # broken where there is no value
    bars: list[Bar]  # drawn instead of the lines, if there are any
    readings: list[Reading]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    slot: float  # the width of one step


def rates(steps: Sequence[Rate], hits: str) -> Chart:
    least = min((step.rate for step in steps if step.rate is not None), default=0.0)
    floor = next(f for f in _FLOORS if f <= least) if least < 1 else 0.0
    points = [
        _Point(s.start, s.rate, f"{percent(s.rate)}: {s.hits:,} of {s.hits + s.misses:,} {hits}")
        for s in steps
    ]
    return _chart(points, [floor, (floor + 1) / 2, 1.0], lambda rate: f"{100 * rate:.6g}%")


def savings(steps: Sequence[Saving]) -> Chart:
    def point(step: Saving) -> _Point:
        text = f"{duration(step.seconds)} in {counted(step.builds, 'build')}"
        return _stack(step.start, step.builds > 0, text, blue=step.seconds)

    return _seconds(map(point, steps))


def requests(steps: Sequence[Mapping[str, Any]]) -> Chart:
    def point(step: Mapping[str, Any]) -> _Point:
        hits, refused = step["hits"], step["refusals"]
        compiled = step["requests"] - hits - refused
        text = f"{hits:,} hit, {compiled:,} compiled, {refused:,} refused"
        return _stack(step["start"], step["active"], text, teal=hits, amber=compiled, bad=refused)

    # The top is even, so that the middle tick is a whole number too.
    top = _round_up(max(2, *(step["requests"] for step in steps)))
    return _chart(list(map(point, steps)), [0, top / 2, top], number)


def costs(steps: Sequence[Mapping[str, Any]]) -> Chart:
    def point(step: Mapping[str, Any]) -> _Point:
        saved, spent = step["seconds_saved"], step["seconds_spent"]
        text = f"{duration(saved)} saved, {duration(spent)} spent"
        return _stack(step["start"], step["active"], text, teal=saved, amber=spent)

    return _seconds(map(point, steps))


def latencies(steps: Sequence[Fetches]) -> Chart:
    return _seconds(
        _Point(s.start, s.mean_seconds, f"{duration(s.mean_seconds)} mean of {s.count:,}")
        for s in steps
    )


def _seconds(steps: Iterable[_Point]) -> Chart:
    points = list(steps)
    most = max((point.value for point in points if point.value), default=1.0)
    unit = next(size for least, size in _UNITS if most >= least)
    top = unit * _round_up(most / unit)
    return _chart(points, [0, top / 2, top], duration)


def _round_up(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * n for n in (1, 2, 4, 6, 8, 10) if power * n >= value * 0.999)


def _stack(start: float, is_known: bool, text: str, **tones: float) -> _Point:
    if not is_known:
        return _Point(start, None, "")
    return _Point(start, sum(tones.values()), text, list(tones.items()))


def _chart(points: list[_Point], ticks: list[float], spell: Callable[[float], str]) -> Chart:
    times, values = [point.start for point in points], [point.value for point in points]
    slot, step = 100 / len(times), times[1] - times[0]
    xs = [round(slot * (index + 0.5), 2) for index in range(len(times))]

    def y(value: float) -> float:
        return round(100 * (ticks[-1] - value) / (ticks[-1] - ticks[0]), 2)

    runs = groupby(zip(xs, values, strict=True), lambda pair: pair[1] is not None)
    span = step * len(times)
    every = next((s for s in _TICK_SECONDS if span / s <= _MAX_TIME_TICKS), _TICK_SECONDS[-1])
    pattern = "%H:%M" if every < 86400 else "%b %-d"
    marked = range(math.ceil(times[0] / every) * every, int(times[0] + span), every)
    x_ticks = [Tick(round(100 * (at - times[0]) / span, 2), moment(at, pattern)) for at in marked]
    return Chart(
        lines=[[Mark(x, y(value or 0)) for x, value in run] for known, run in runs if known],
        bars=[
            Bar(x, y(top), round(y(0) - y(amount), 2), tone)
            for x, point in zip(xs, points, strict=True)
            for (tone, amount), top in zip(
                point.parts, accumulate(a for _, a in point.parts), strict=True
            )
        ],
        readings=[
            Reading(x, moment(point.start, "%b %-d, %H:%M"), point.text)
            for x, point in zip(xs, points, strict=True)
            if point.value is not None
        ],
        x_ticks=[tick for tick in x_ticks if tick.at < 97],
        y_ticks=[Tick(y(value), spell(value)) for value in ticks],
        slot=slot,
    )
