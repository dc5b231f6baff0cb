"""The contents of a release, for people and their scripts."""

from dataclasses import asdict
from typing import Any

from aot.provenance import read_recipes
from aot.release import Library
from aot.store import Store, releases, tags


def inventory(store: Store, ref: str) -> dict[str, Any]:
    release = tags.resolve(store, ref)
    index = releases.read_index(store, release)

    def describe(arch: str, library: Library) -> dict[str, Any]:
        variants = [
            {
                "labels": labels,
                "signature": str(recipe.variant.signature),
                "storage": recipe.variant.storage and recipe.variant.storage.size,
                "resources": resources,
            }
            for labels, recipe, resources in read_recipes(store, release, library)
        ]
        return {"arch": arch, "digest": library.digest, "size": library.size, "variants": variants}

    kernels = [
        {
            "name": kernel.name,
            "args": kernel.args,
            "axes": kernel.axes,
            "selectors": kernel.selectors,
            "libraries": store.each(lambda item: describe(*item), kernel.libraries.items()),
        }
        for kernel in index.kernels.values()
    ]
    return {
        "release": release,
        "tags": [name for name, target in tags.everything(store).items() if target == release],
        "platform": asdict(index.platform),
        "variants": sum(
            lib.variants for k in index.kernels.values() for lib in k.libraries.values()
        ),
        "kernels": kernels,
    }
