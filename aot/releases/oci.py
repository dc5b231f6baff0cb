"""Pack a release as an OCI image layout, whose one layer is a folder store."""

import hashlib
import os
import re
import tarfile
from pathlib import Path, PurePosixPath
from typing import Any

from aot.base.atomic import write_file
from aot.base.digests import canonical, digest
from aot.errors import UsageError
from aot.releases.packing import Staged, staged
from aot.releases.promote import KeyFiles
from aot.store import Store

_TYPE = "application/vnd.oci.image.{}.v1+json".format
_LAYER = "application/vnd.oci.image.layer.v1.tar"
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
# What both an image layout and a registry accept as a name.
_IMAGE_TAG = re.compile(r"[A-Za-z0-9]+([._-][A-Za-z0-9]+)*")


def export_image(store: Store, ref: str, folder: str, signers: KeyFiles = ()) -> dict[str, Any]:
    """Write an image of a release into `folder`, which is empty or holds this same image.

    The image is named as the tag is, or `latest`. It has a manifest for each host in the release.
    """
    with staged(store, ref, folder, signers) as release:
        layer = Path(release.scratch, "layer")
        layer_digest = _write_layer(layer, release)
        blobs: dict[str, bytes] = {}

        def add(kind: str, document: dict[str, Any]) -> dict[str, Any]:
            if kind != "config":
                document = {"schemaVersion": 2, "mediaType": _TYPE(kind), **document}
            data = canonical(document)
            blobs[digest(data)] = data
            return _descriptor(_TYPE(kind), digest(data), len(data))

        layers = [_descriptor(_LAYER, layer_digest, layer.stat().st_size)]
        labels = {"org.opencontainers.image.revision": release.release}
        manifests = []
        for machine in sorted({index.platform.machine for index in release.contents.indexes}):
            platform = {"os": "linux", "architecture": _ARCHITECTURES.get(machine, machine)}
            rootfs = {"type": "layers", "diff_ids": [layers[0]["digest"]]}
            config = add("config", {**platform, "config": {"Labels": labels}, "rootfs": rootfs})
            manifest = add("manifest", {"config": config, "layers": layers, "annotations": labels})
            manifests.append({**manifest, "platform": platform})
        image = add("index", {"manifests": manifests}) if manifests[1:] else manifests[0]
        name = ref if ref in release.tags and _IMAGE_TAG.fullmatch(ref) else "latest"
        named = {**image, "annotations": {"org.opencontainers.image.ref.name": name}}
        top = {"schemaVersion": 2, "mediaType": _TYPE("index"), "manifests": [named]}
        # The layout's index comes last, so that an interrupted export does not look like an image.
        files = {f"blobs/sha256/{key}": data for key, data in blobs.items()}
        files |= {"oci-layout": canonical({"imageLayoutVersion": "1.0.0"})}
        files |= {"index.json": canonical(top)}
        layer_name = f"blobs/sha256/{layer_digest}"
        _check_free(Path(folder), layer_name, set(files))
        os.renames(layer, Path(folder, layer_name))
        for key, data in files.items():
            write_file(os.path.join(folder, key), data)
    return {
        "release": release.release,
        "tags": release.tags,
        "warnings": release.warnings,
        "image": f"oci:{os.path.abspath(folder)}:{name}",
        "digest": image["digest"],
    }


def _descriptor(media_type: str, sha256: str, size: int) -> dict[str, Any]:
    return {"mediaType": media_type, "digest": f"sha256:{sha256}", "size": size}


def _write_layer(path: Path, release: Staged) -> str:
    """Write a tar file that any user can read, with no times or owners, and return its digest.

    It is not compressed, because builds of zlib differ in their output.
    """
    folders = {str(folder) for key in release.files for folder in PurePosixPath(key).parents}
    with tarfile.open(path, "w", format=tarfile.PAX_FORMAT) as archive:
        for name in sorted({*folders, *release.files}):
            entry = tarfile.TarInfo(name)
            if name in folders:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                archive.addfile(entry)
                continue
            entry.size, entry.mode = release.files[name].stat().st_size, 0o644
            with release.files[name].open("rb") as file:
                archive.addfile(entry, file)
    checksum = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            checksum.update(chunk)
    return checksum.hexdigest()


def _check_free(folder: Path, layer: str, names: set[str]) -> None:
    tops = (top for top in folder.iterdir() if not top.name.startswith((".", "lost+found")))
    held = (path for top in tops for path in (top, *top.rglob("[!.]*")) if not path.is_dir())
    # The layer is written first, so without it even an index.json is another program's.
    own = {layer, *names} if (folder / layer).exists() else set()
    if any(str(path.relative_to(folder)) not in own for path in held):
        raise UsageError(f"{folder} contains other files. Name a new or empty folder.")
