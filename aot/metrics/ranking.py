"""The fleet's misses, ranked, each with what differed and how to serve it."""

from dataclasses import dataclass, replace

from aot.arch import chip_name
from aot.labels import Label
from aot.metrics.calls import spell_call
from aot.metrics.reading import Reader, Seen
from aot.metrics.report import RETENTION
from aot.store import Store


@dataclass(frozen=True)
class Miss:
    kernel: str
    chip: str | None  # such as "sm_90" or "host"
    asked: dict[str, Label]  # the labels given to `get`
    count: int
    last_seen: float
    releases: list[str]  # those that it missed in, the latest first
    fields: list[str]  # what differed, such as "x.shape[1]"
    nearest: dict[str, Label] | None
    example: str  # one of the calls
    differences: list[str]  # sentences, for that call
    manifest: str | None  # the file's name
    lines: str  # YAML that replaces the same keys in the manifest; empty if there is none
    advice: str  # one sentence
    mistake: bool  # the caller's: no addition to the manifest would serve it


def rank(
    reader: Reader,
    store: Store | None,
    *,
    seconds: float = RETENTION,
    kernel: str | None = None,
    limit: int | None = 50,
) -> list[Miss]:
    """The misses of the last `seconds`, the most frequent first. `store` has their releases."""
    groups: dict[str, list[Seen]] = {}
    for seen in reader.patterns("misses", seconds):
        if kernel in (None, seen.pattern.kernel):
            groups.setdefault(replace(seen.pattern, release="").key, []).append(seen)
    ranked = sorted(groups.values(), key=lambda group: -sum(seen.count for seen in group))[:limit]
    found = []
    for group, (calls, _) in zip(ranked, reader.calls([g[0] for g in ranked]), strict=True):
        pattern = group[0].pattern
        found.append(
            Miss(
                kernel=pattern.kernel,
                chip=None if pattern.chip is None else chip_name(pattern.chip),
                asked=pattern.asked,
                count=sum(seen.count for seen in group),
                last_seen=group[0].last_seen,
                releases=[seen.pattern.release for seen in group],
                fields=pattern.fields,
                nearest=pattern.variant,
                example=spell_call(calls[0]) if calls else "",
                differences=[],
                manifest=None,
                lines="",
                advice="",
                mistake=pattern.mistake,
            )
        )
    return found
