"""Store the recipes that a release's libraries were built from, and compare two recipes."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from aot.base.codec import check_format
from aot.base.digests import canonical, digest_json
from aot.errors import IntegrityError
from aot.formats.check import NO_CHECK, CheckSpec
from aot.formats.manifest_summary import ManifestSummary
from aot.formats.recipe import Context, Recipe
from aot.model import conditions
from aot.model.kernel import Library
from aot.model.labels import Label, spell
from aot.model.spec import Signature, Tensor
from aot.model.variant import Variant
from aot.store import Store
from aot.store.releases import read_blob

FORMAT = 1


class Built(NamedTuple):
    labels: dict[str, Label]
    recipe: Recipe
    resources: list[dict[str, Any]]  # `cubin.Resources` of each GPU kernel that it launches
    check: CheckSpec = NO_CHECK
    basis: str | None = None  # of a candidate of `aot tune`: see `builder.tuning_fingerprint`
    # For `Signature.limited`. None if it was built before limits were looked for.
    limits: Any = None

    @property
    def signature(self) -> Signature:
        """The calls that its library lets it serve."""
        return self.recipe.variant.signature.limited(self.limits)


def encode_recipes(variants: Iterable[Built], summary: dict[str, Any]) -> bytes:
    """Encode a library's recipes with its manifest's summary, which older readers ignore."""
    contexts, items, shared = {}, [], dict[str, Context]()
    checks: dict[str, Any] = {}
    names: dict[int, str] = {}  # variants share few checks, so each is encoded once
    for labels, recipe, resources, check, basis, limits in list(variants):
        if (own := recipe.context.digest) not in shared:
            # `outside` depends on what the store held, and must not change a release's digest.
            shared[own] = replace(recipe.context, outside="")
            contexts[shared[own].digest] = shared[own].to_json()
        name = shared[own].digest
        item = {"labels": list(labels.items()), "variant": recipe.variant.to_json()}
        items.append({**item, "context": name, "resources": resources, "limits": limits})
        if basis:
            items[-1]["basis"] = basis
        if check is not NO_CHECK:
            if id(check) not in names:
                encoded = check.to_json()
                names[id(check)] = digest_json(encoded)[:16]
                checks[names[id(check)]] = encoded
            items[-1]["check"] = names[id(check)]
    document = {"format": FORMAT, "contexts": contexts, "variants": items, "manifest": summary}
    return canonical({**document, "checks": checks} if checks else document)


def read_recipes(store: Store, release: str, library: Library) -> list[Built]:
    return read_provenance(store, release, library)[0]


def read_provenance(
    store: Store, release: str, library: Library
) -> tuple[list[Built], ManifestSummary | None]:
    """A library's variants, and its manifest's summary if the release has one."""
    what = f"the recipes {library.recipes[:12]} of release {release[:12]}"
    data = read_blob(store, release, "recipes", library.recipes)
    try:
        document = json.loads(data)
        check_format(document["format"], FORMAT, what)
        contexts = {name: Context.from_json(item) for name, item in document["contexts"].items()}
        checks = {
            name: CheckSpec.from_json(item) for name, item in document.get("checks", {}).items()
        }
        variants = [
            Built(
                dict(v["labels"]),
                Recipe(Variant.from_json(v["variant"]), contexts[v["context"]]),
                v["resources"],
                checks[v["check"]] if "check" in v else NO_CHECK,
                v.get("basis"),
                v.get("limits"),
            )
            for v in document["variants"]
        ]
        return variants, ManifestSummary.from_json(document.get("manifest"))
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise IntegrityError(f"{what} are malformed ({error!r}). Build it again.") from None


def differences(old: Recipe, new: Recipe) -> list[str]:
    """Each input that differs, in words."""
    found = list(_compare("", _settings(old.variant), _settings(new.variant), quote=True))
    before, after = old.context, new.context
    if before.digest != after.digest:
        changed = [
            *_compare("source ", before.sources.files, after.sources.files),
            *_compare("package ", before.packages, after.packages),
            *_compare("toolchain part ", before.toolchain, after.toolchain),
        ]
        other = "a path that it looks for" if after.outside else "the kernel's imports or folders"
        found += changed or [f"{other} changed"]
    return found


def check_differences(old: CheckSpec, new: CheckSpec) -> list[str]:
    """How the two checks differ, in words. None of this makes a variant compile."""

    def keys(check: CheckSpec) -> dict[str, str]:
        names = ("reference", "tolerance", "samples", "inputs")
        return {name: spell(value) for name in names if (value := getattr(check, name))}

    before, after = (check.sources.files if check.sources else {} for check in (old, new))
    found = list(_compare("", keys(old), keys(new), quote=True))
    return found + list(_compare("reference source ", before, after) if before and after else ())


def _compare(
    kind: str, old: Mapping[str, str], new: Mapping[str, str], *, quote: bool = False
) -> Iterator[str]:
    for name in {**old, **new}:
        if name not in old:
            yield f"{kind}{name} was added"
        elif name not in new:
            yield f"{kind}{name} was removed"
        elif old[name] != new[name]:
            yield f"{kind}{name} changed" + (f" from {old[name]} to {new[name]}" if quote else "")


def _settings(variant: Variant) -> dict[str, str]:
    signature = variant.signature
    settings = {
        variant.kind: str(variant.entry),
        "the order of args": ", ".join(arg.name for arg in signature.declared),
        **{f"value {name}": _value(value) for name, value in variant.values.items()},
        **{f"env.{name}": repr(text) for name, text in variant.env.items()},
        **{f"compiler option {name}": repr(text) for name, text in variant.options.items()},
    }
    for arg in signature.args:
        parts: dict[str, Any] = {"dtype": arg.dtype}
        if isinstance(arg, Tensor):
            parts |= {"shape": arg.shape, "layout": arg.layout, "align": arg.align, "out": arg.out}
            parts |= {"overlap": arg.overlap, "strides": arg.strides, "pointer": arg.pointer}
            parts["stride_multiple"] = arg.stride_multiple
        settings |= {f"args.{arg.name}.{key}": spell(value) for key, value in parts.items()}
    for one in signature.derived:
        settings[f"args.{one.name}"] = f"{one.dtype} {conditions.render(one.value)}"
    if signature.require:
        settings["require"] = spell([conditions.render(term) for term in signature.require])
    settings["offsets"] = "int64" if variant.long_offsets else "auto"
    if variant.storage:
        settings["storage"] = str(variant.storage)
    return settings


def _value(value: Any) -> str:
    match value:
        case {"map": pairs}:
            return spell({key: _value(item) for key, item in pairs})
        case dict():
            return spell(next(iter(value.values())))
        case list():
            return spell([_value(item) for item in value])
    return repr(value) if isinstance(value, str) else spell(value)
