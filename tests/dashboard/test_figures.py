"""Sums, charts and the spelling of numbers."""

import time

import pytest
from dashboards import plant

from aot.builder.result import VariantCompile
from aot.dashboard import charts
from aot.dashboard.build_totals import BuildTotals
from aot.dashboard.builds import read_build
from aot.dashboard.formatting import duration, percent
from aot.dashboard.query import WINDOWS
from aot.dashboard.reports.overview import Fetches, Rate, Saving
from aot.metrics.report import Latency
from aot.store import open_store


@pytest.mark.parametrize(
    ("rate", "text"),
    [(1, "100%"), (0, "0%"), (0.925, "92.5%"), (0.9996, "99.96%"), (1 - 1e-12, "99.999999%")],
)
def test_a_rate_with_misses_never_reads_as_all(rate, text):
    assert percent(rate) == text


def test_a_duration_takes_a_unit_that_suits_it():
    seconds = 0, 1.25e-5, 0.0042, 61.84, 600, 86400 * 100
    assert list(map(duration, seconds)) == [
        "0 s",
        "12.5 µs",
        "4.2 ms",
        "61.8 s",
        "10 min",
        "2,400 h",
    ]


def test_a_span_sums_only_the_ended_builds_that_started_in_it(tmp_path):
    store = open_store(tmp_path)
    for number, age in enumerate([10, 4000, 90_000]):
        plant(store, f"b{number}", age=age, variants=10**number)
    plant(store, "running", "running", variants=7)
    plant(store, "unmeasured", variants=1000, saved_seconds=None)
    totals = BuildTotals(read_build(store, entry.key) for entry in store.scan("builds/"))
    sums = [totals.sums(span.starts(time.time())[0], 2**36) for span in WINDOWS.values()]
    assert [one.cached for one in sums] == [1001, 1011, 1111, 1111]
    assert [(one.saved_seconds, one.unmeasured) for one in sums[:2]] == [(2, 1), (4, 1)]


@pytest.mark.parametrize(
    ("before", "error", "after"),
    [
        ("a b/k.py:3: raise ValueError(text)\n", "ValueError: odd", "\ncompiler output:\nerror: x"),
        ("k.py:3: except KeyError:\nk.py:9: raise Odd\n", "Odd: 3", ""),
        ("k.py:3: raise_if(OSError)\n", "the compile crashed with SIGSEGV.", ""),
        ("", "SyntaxError: in k.py:3: no colon", "\nmore"),
        ("", "DSLRuntimeError: error[TYPE]: x is no tensor", "\n  error: more"),
        ("ValueError: k.cu(1): warning: unused\n", "k.cu(2): error: y is undefined", "\n1 error"),
    ],
)
def test_a_failures_headline_is_its_error(tmp_path, before, error, after):
    failed = VariantCompile("k", "host", {}, [], 1, before + error + after, None)
    plant(store := open_store(tmp_path), "b", "failed", compiles=[failed])
    assert read_build(store, "builds/b.json").cause == error


def test_a_rates_line_breaks_where_nothing_was_asked_and_its_axis_fits_it():
    counts = [(1000, 0), (995, 5), (0, 0), (990, 10)]
    chart = charts.rates([Rate.of(60 * n, *pair) for n, pair in enumerate(counts)], "hit")
    assert chart.lines == [[(12.5, 0), (37.5, 50)], [(87.5, 100)]]
    assert [tick.label for tick in chart.y_ticks] == ["99%", "99.5%", "100%"]
    assert chart.readings[1].text == "99.5%: 995 of 1,000 hit"


@pytest.mark.parametrize("seconds", [0, 0.0003, 1, 119, 121, 7300, 1e7])
def test_a_bar_fits_its_axis(seconds):
    chart = charts.savings([Saving(0, 1, seconds), Saving(60, 0, 0)])
    ((mark,),) = chart.lines
    assert 0 <= mark.y <= 50 if seconds else mark.y == 100


def test_the_95th_percentile_is_a_buckets_bound_and_the_mean_is_exact():
    fetches = Fetches.of(0, [Latency().plus(*[0.002] * 19), Latency().plus(20)])
    assert (fetches.mean_seconds, fetches.p95_within_seconds) == (pytest.approx(1.0019), 0.0025)
    assert Fetches.of(0, [Latency().plus(20)]).p95_within_seconds is None
