"""Describe the contents of a release, for `aot show`."""

from dataclasses import asdict
from typing import Any

from aot.measure.results import library_states
from aot.model.kernel import Library
from aot.releases.recorded import list_catalog
from aot.store import Store, releases, signers, tags
from aot.store.contents import read_catalog
from aot.store.provenance import read_recipes


def inventory(store: Store, ref: str) -> dict[str, Any]:
    release = tags.resolve(store, ref)
    indexes = releases.read_indexes(store, release)

    def describe(platform: str, arch: str, library: Library) -> dict[str, Any]:
        built = read_recipes(store, release, library)
        states = library_states(store, release, library, built)
        variants = [
            {
                "labels": labels,
                "signature": str(recipe.variant.signature),
                "storage": recipe.variant.storage and recipe.variant.storage.size,
                "resources": resources,
                **asdict(state.verdict),
                "verdicts": [asdict(verdict) for verdict in state.verdicts],
            }
            for (labels, recipe, resources, *_), state in zip(built, states, strict=True)
        ]
        stored = {"digest": library.digest, "size": library.size}
        return {"arch": arch, "platform": platform, **stored, "variants": variants}

    def libraries(name: str) -> list[tuple[str, str, Library]]:
        own = ((index.platform.name, index.kernels[name]) for index in indexes)
        return [(platform, *item) for platform, kernel in own for item in kernel.libraries.items()]

    kernels = [
        {
            "name": kernel.name,
            "args": kernel.args,
            "axes": kernel.axes,
            "selectors": kernel.selectors,
            "libraries": store.each(lambda item: describe(*item), libraries(kernel.name)),
        }
        for kernel in indexes[0].kernels.values()
    ]
    platforms = {index.platform.name: index.platform._asdict() for index in indexes}
    recorded = [
        item
        for index in indexes
        if (catalog := read_catalog(store, release, index))
        for item in list_catalog(index.platform.name, catalog)
    ]
    names = [name for name, target in tags.read_all(store).items() if target == release]
    return {
        "release": release,
        "signatures": signers.of_release(store, release),
        "tags": names,
        "tag_signatures": {name: signers.read_tag(store, name) for name in names},
        "platform": platforms[indexes[0].platform.name],
        "platforms": platforms,
        "variants": sum(one.variants for name in indexes[0].kernels for *_, one in libraries(name)),
        "kernels": kernels,
        **({"recorded": recorded} if recorded else {}),
    }
