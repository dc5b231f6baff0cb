"""Compare two releases, and name the input that changed each variant."""

from collections.abc import Iterator
from typing import Any

from aot.model.labels import spell
from aot.releases import recorded
from aot.store import Store, tags
from aot.store.contents import Contents, Part
from aot.store.provenance import check_differences, differences


def diff(store: Store, old_ref: str, new_ref: str) -> dict[str, Any]:
    old, new = (tags.resolve(store, ref) for ref in (old_ref, new_ref))
    both = [Contents(store, release) for release in (old, new)]
    # Two releases of one platform each are compared with each other, whatever those are.
    several = any(contents.indexes[1:] for contents in both)
    before, after = (
        {(part.platform.name * several, part.kernel.name, part.arch): part for part in one.parts}
        for one in both
    )
    libraries = []
    for key in sorted({*before, *after}):
        (platform, kernel, arch), was, now = key, before.get(key), after.get(key)
        same_bytes = bool(was and now and was.library.digest == now.library.digest)
        variants = list(_variants(was, now))
        if variants or not same_bytes:
            place = {"kernel": kernel, "arch": arch} | ({"platform": platform} if several else {})
            libraries.append({**place, "same_bytes": same_bytes, "variants": variants})
    found: dict[str, Any] = {"old": old, "new": new, "libraries": libraries}
    if any(one.catalogs for one in both):
        found["recorded"] = list(recorded.compare(both[0].catalogs, both[1].catalogs))
    return found


def _variants(was: Part | None, now: Part | None) -> Iterator[dict[str, Any]]:
    before, after = (
        {spell(sorted(built.labels.items())): built for built in (part.variants if part else ())}
        for part in (was, now)
    )
    for name, built in {**before, **after}.items():
        if name not in before or name not in after:
            change = "added" if name in after else "removed"
            yield {"labels": built.labels, "change": change, "why": []}
        elif why := [
            *differences(before[name].recipe, built.recipe),
            *check_differences(before[name].check, built.check),
        ]:
            yield {"labels": built.labels, "change": "changed", "why": why}
