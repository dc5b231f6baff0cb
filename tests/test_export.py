"""Releases as wheels and as images, checked with pip, skopeo and umoci."""

import base64
import csv
import hashlib
import io
import json
import os
import re
import shutil
import sys
import warnings
import zipfile
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile
from packaging.utils import parse_wheel_filename
from packed import Host, pip
from projects import ROOT, Project, damage, python, run
from system_programs import need
from versions.matrix import newest_python

import aot
from aot.base.digests import digest
from aot.cli.main import main
from aot.formats.index import encode_indexes
from aot.releases.oci import export_image
from aot.releases.wheel import export_wheels
from aot.store import open_store, releases, tags

MACHINE = os.uname().machine
SHIFT = """
import numpy as np, aot
x, y = np.full(4, 10, np.float32), np.zeros(4, np.float32)
aot.open(sys.argv[1])["shift"](x, y)
print(y[0])
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """`old` shifts 10 to 21. `prod` shifts it to 31, and calls a function of a newer glibc."""
    project = Project(tmp_path_factory.mktemp("export"))
    project.edit("shift.yaml", ", float64]", "]")
    project.old = project.build(tag="old").release
    project.edit("kernels/constants.py", "2", "3")
    project.edit("kernels/shift.py", "+ step", "+ cute.math.exp(x[i] - x[0])")
    project.new = project.build(tag="prod").release
    return project


@pytest.fixture
def store(built, tmp_path):
    return open_store(shutil.copytree(built.store, tmp_path / "store"))


@pytest.fixture
def install(store, tmp_path, monkeypatch):
    """Export, and unpack the first wheel on this process's path, as pip would."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path / "site")

    def install(ref, name="aot-kernels"):
        wheel = export_wheels(store, ref, tmp_path / "dist", name)["wheels"][0]
        zipfile.ZipFile(wheel["path"]).extractall(tmp_path / "site")
        return tmp_path / "site/cute_aot_releases" / wheel["name"].replace("-", "_")

    return install


def shifted(ref, **options):
    x, y = np.full(4, 10, np.float32), np.zeros(4, np.float32)
    aot.open(ref, **options)["shift"](x, y)
    return float(y[0])


def add_platforms(store, built):
    """Tag a release whose CUDA 12 flavour has the code of `old`, with a copy for another host."""
    (old,), (new,) = (releases.read_indexes(store, one) for one in (built.old, built.new))
    other = "aarch64" if MACHINE == "x86_64" else "x86_64"
    data = encode_indexes(
        [
            old._replace(platform=old.platform._replace(cuda=12)),
            new._replace(platform=new.platform._replace(cuda=13)),
            new._replace(platform=new.platform._replace(cuda=13, machine=other)),
        ]
    )
    folder = Path(store.url, "releases")
    for release in (built.old, built.new):
        shutil.copytree(folder / release, folder / digest(data), dirs_exist_ok=True)
    store.put(releases.index_key(digest(data)), data)
    tags.move(store, "all", digest(data))
    return other


def make_key(path):
    succeed(need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", path)
    return path


def contents(folder):
    return {
        path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()
    }


def test_pip_upgrades_a_wheel_with_each_move_of_its_tag_and_a_bare_host_launches(
    built, store, tmp_path
):
    host = Host(tmp_path / "host")
    for release, expected in ((built.old, "21.0\n"), (built.new, "31.0\n"), (built.old, "21.0\n")):
        tags.move(store, "live", release)
        export_wheels(store, "live", tmp_path / "dist", "Acme.Kernels")
        host.pip("install", "--upgrade", "--find-links", tmp_path / "dist", "acme-kernels")
        done = host.execute(SHIFT, "live")
        assert done.stdout == expected, done.stderr
        assert [one.name for one in host.packages.glob("cute_aot_*/*/releases/*")] == [release]
    host.pip("uninstall", "--yes", "acme-kernels")
    assert "there is no store" in host.execute(SHIFT, "live").stderr


def test_aot_run_serves_recorded_kernels_from_a_signed_wheel_and_never_writes_to_it(tmp_path):
    program, record = ROOT / "examples/serving/smooth.py", tmp_path / "smooth.record"
    done = run([sys.executable, "-m", "aot", "run", "--record", record, sys.executable, program, 3])
    assert done.returncode == 0, done.stderr
    aot.build.build(record, store=tmp_path / "store", tag="prod", sign=make_key(tmp_path / "key"))
    (wheel,) = export_wheels(open_store(tmp_path / "store"), "prod", tmp_path)["wheels"]
    host, report = Host(tmp_path / "host"), tmp_path / "report.json"
    host.pip("install", wheel["path"])
    before = contents(host.packages)
    options = "--release", "prod", "--report", report
    command = "-m", "aot", "run", *options, host.python, program, 3, 4
    done = host.run(*command, AOT_TRUSTED_KEYS=f"{make_key(tmp_path / 'other')}.pub")
    assert (done.returncode, done.stdout, "signed by another key" in done.stderr) == (1, "", True)
    done = host.run(*command, AOT_TRUSTED_KEYS=tmp_path / "key.pub")
    assert done.stdout.count("matches NumPy") == 2, done.stderr
    counts = json.loads(report.read_text())
    assert (counts["direct_hits"] + counts["traced_hits"], counts["compiles"]) == (1, 1)
    assert (contents(host.packages), contents(host.empty)) == (before, {})


def test_the_platform_tag_is_the_glibc_that_the_libraries_need(store, tmp_path):
    needs = {}
    for ref in ("old", "prod"):
        (wheel,) = export_wheels(store, ref, tmp_path)["wheels"]
        archive = zipfile.ZipFile(wheel["path"])
        (library,) = (archive.read(name) for name in archive.namelist() if name.endswith(".so"))
        versions = ELFFile(io.BytesIO(library)).get_section_by_name(".gnu.version_r")
        names = [one.name for _, wanted in versions.iter_versions() for one in wanted]
        needs[ref] = max(17, *(int(name.split(".")[1]) for name in names))
        assert wheel["path"].endswith(f"-py3-none-manylinux_2_{needs[ref]}_{MACHINE}.whl")
    assert needs["old"] < needs["prod"]
    for minor, status in ((needs["prod"] - 1, 1), (needs["prod"], 0)):
        platform = "--platform", f"manylinux_2_{minor}_{MACHINE}"
        done = pip("download", *platform, "--dest", tmp_path / "fetched", wheel["path"])
        assert done.returncode == status, done.stderr


def test_the_record_and_the_metadata_are_valid(store, tmp_path):
    (wheel,) = export_wheels(store, "prod", tmp_path, "Acme_k", "1!2.0rc1+cu.7")["wheels"]
    name, version, _, (tag,) = parse_wheel_filename(Path(wheel["path"]).name)
    archive, info = zipfile.ZipFile(wheel["path"]), f"acme_k-{version}.dist-info"
    # The oldest `packaging` that we allow has no validator.
    validate = """
        import sys
        from packaging.metadata import Metadata
        found = Metadata.from_email(sys.argv[1], validate=True)
        print(found.name, found.version, *found.requires_dist)
    """
    found = python(validate, archive.read(f"{info}/METADATA").decode(), executable=newest_python())
    assert found.split() == [name, str(version), "apache-tvm-ffi~=0.1.11"]
    assert (name, str(version)) == ("acme-k", "1!2.0rc1+cu.7")
    assert f"Tag: {tag}\n" in archive.read(f"{info}/WHEEL").decode()
    *rows, last = csv.reader(archive.read(f"{info}/RECORD").decode().splitlines())
    assert [row[0] for row in (*rows, last)] == archive.namelist() and last[1:] == ["", ""]
    for path, checksum, size in rows:
        data = archive.read(path)
        assert base64.urlsafe_b64decode(checksum[7:] + "=") == hashlib.sha256(data).digest()
        assert (checksum[:7], len(checksum), int(size)) == ("sha256=", 50, len(data))


@pytest.mark.parametrize("options", [("--wheel", "--version", "1"), ("--oci",)])
def test_another_store_and_machine_give_the_same_bytes(built, store, tmp_path, options):
    # The other store's tag has another history, and its release has been verified since.
    for release in (built.old, built.new):
        tags.move(store, "prod", release)
    store.put(f"releases/{built.new}/results/a/b/c", b"a verdict")
    assert main(["export", "prod", str(tmp_path / "a"), *options, "--store", store.url]) == 0
    command = built.command("export", "prod", tmp_path / "b c", *options)
    done = run(["sh", "-c", 'umask 077; "$@"', "sh", *command], TZ="Asia/Tokyo", LC_ALL="C")
    assert done.returncode == 0, done.stderr
    assert contents(tmp_path / "a") == contents(tmp_path / "b c") != {}


def test_each_platform_gets_a_wheel_with_only_its_code(built, store, install, tmp_path):
    other = add_platforms(store, built)
    wheels = export_wheels(store, "all", tmp_path / "dist")["wheels"]
    assert {(one["name"], re.search(r"_\d+_(\D.*)\.whl", one["path"])[1]) for one in wheels} == {
        ("aot-kernels-cu12", MACHINE),
        ("aot-kernels-cu13", MACHINE),
        ("aot-kernels-cu13", other),
    }
    own = [zipfile.ZipFile(one["path"]) for one in wheels if MACHINE in one["platform"]]
    assert [sum(name.endswith(".so") for name in one.namelist()) for one in own] == [1, 1]
    # The loader would prefer CUDA 13, whose library is not there.
    own[0].extractall(tmp_path / "site")
    assert shifted("all") == 21
    own[1].extractall(tmp_path / "site")
    for ref in ("all", tags.current(store, "all")):
        with pytest.raises(aot.UsageError, match=r"aot-kernels-cu12 .* and aot-kernels-cu13 "):
            aot.open(ref)


def test_a_tag_that_two_wheels_offer_is_refused(built, install, tmp_path, monkeypatch):
    first, _ = install("old", "first"), install("prod", "second")
    with pytest.raises(aot.UsageError, match=r"2 installed wheels offer 'latest': first .* second"):
        aot.open()
    assert main(["run", "--release", "latest", "false"]) == 2
    assert [shifted(ref) for ref in ("old", "prod", built.old, built.new[:8])] == [21, 31, 21, 31]
    assert shifted("latest", store=first) == 21
    with pytest.raises(aot.NotFoundError, match=r"first .* has latest, old; second"):
        aot.open("staging")

    # Neither a second path to one wheel nor what a killed pip left is a second wheel.
    (tmp_path / "lib64").symlink_to("site")
    monkeypatch.syspath_prepend(tmp_path / "lib64")
    shutil.copytree(first, first.with_name("~irst"))
    assert shifted("old") == 21
    shutil.copytree(first, tmp_path / "user/cute_aot_releases/first")
    monkeypatch.syspath_prepend(tmp_path / "user")
    with pytest.raises(aot.UsageError, match="2 installed wheels offer 'old'"):
        aot.open("old")
    assert shifted(built.old) == 21


def test_a_named_store_wins_and_the_default_one_warns(built, store, install, tmp_path, monkeypatch):
    install("prod")
    tags.move(store, "prod", built.old)
    with warnings.catch_warnings(), monkeypatch.context() as patch:
        warnings.simplefilter("error")
        assert (shifted("prod"), shifted("prod", store=store.url)) == (31, 21)
        patch.setenv("AOT_STORE", store.url)
        assert shifted("prod") == 21
        patch.setenv("AOT_STORE", str(tmp_path / "unmounted"))
        with pytest.raises(aot.StoreError, match="there is no store"):
            aot.open("prod")
    shutil.copytree(store.url, tmp_path / ".aot/store")
    with pytest.warns(RuntimeWarning, match="and not the installed aot-kernels"):
        assert shifted("prod") == 21
    shutil.rmtree(tmp_path / ".aot/store/tags/prod")
    assert shifted("prod") == 31


def test_only_a_signed_wheel_loads_under_trusted_keys(built, store, install, tmp_path, monkeypatch):
    key = str(make_key(tmp_path / "key"))
    monkeypatch.setenv("AOT_TRUSTED_KEYS", f"{key}.pub")
    install("old", "unsigned")
    assert main(["sign", "prod", "--key", key, "--store", store.url]) == 0
    folder = install("prod")
    assert (shifted("prod"), shifted(built.new)) == (31, 31)
    for ref in ("old", built.old):
        with pytest.raises(aot.IntegrityError, match="is not signed"):
            aot.open(ref)
    # The file that describes a wheel is not signed, so it must not decide what is loaded.
    tags.move(open_store(folder.with_name("unsigned")), "prod", built.old)
    described = folder.with_name("unsigned") / "wheel.json"
    described.write_text(described.read_text().replace('"old"', '"prod"'))
    shutil.rmtree(folder)
    with pytest.raises(aot.IntegrityError, match="is not signed"):
        aot.open("prod")
    for copy in ("a", "b"):
        export_wheels(store, "prod", tmp_path / copy, signers=key)
        export_image(store, "prod", tmp_path / copy / "image", key)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_a_process_with_no_wheel_imports_nothing_for_them(built, tmp_path):
    shutil.copytree(built.store, tmp_path / ".aot/store")
    code = "import sys, aot; aot.open('prod'); print(*sys.modules)"
    modules = run([sys.executable, "-c", code], cwd=tmp_path).stdout.split()
    assert "aot.loader.release" in modules
    assert not {"aot.store.wheels", "importlib.metadata"} & set(modules)


def test_damage_to_an_installed_wheel_is_refused(install, tmp_path):
    folder = install("prod")
    damage(next(folder.glob("releases/*/libraries/*")))
    with pytest.raises(aot.IntegrityError, match="is damaged"):
        shifted("prod", cache_dir=tmp_path / "cache")
    text = (folder / "wheel.json").read_text()
    (folder / "wheel.json").write_text(text.replace('"format":1', '"format":2'))
    with pytest.raises(aot.CompatibilityError, match="Upgrade cute-aot"):
        aot.open("prod")
    for damaged in (text[:-5], "[]", text.replace('["latest","prod"]', '"prod"')):
        (folder / "wheel.json").write_text(damaged)
        with pytest.raises(aot.IntegrityError, match="Install its wheel again"):
            aot.open("prod")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--wheel", "--name", "../up"), "cannot name a wheel"),
        (("--wheel", "--name", "a\nRequires-Dist: b"), "cannot name a wheel"),
        (("--wheel", "--name", "Cute_AOT"), "would replace this package"),
        (("--wheel", "--version", "v1.0"), "normal form"),
        (("--wheel", "--version", "1.01"), "normal form"),
        (("--wheel", "--version", "1-2"), "normal form"),
        (("--wheel", "--version", "1"), "holds another release"),
        (("--wheel", "--version", "1.0.0"), "holds another release"),
        (("--wheel", "--oci"), "either --wheel or --oci"),
        (("--oci", "--version", "1"), "need --wheel"),
        (("--oci",), "contains other files"),
    ],
)
def test_bad_options_are_refused_and_change_nothing(store, tmp_path, capsys, options, message):
    export_wheels(store, "old", tmp_path / "dist", version="1")
    before = contents(tmp_path / "dist")
    assert main(["export", "prod", str(tmp_path / "dist"), *options, "--store", store.url]) == 2
    assert message in capsys.readouterr().err
    assert contents(tmp_path / "dist") == before


@pytest.mark.parametrize("kind", ["--wheel", "--oci"])
def test_a_url_or_an_unknown_tag_leaves_no_folder(store, tmp_path, monkeypatch, capsys, kind):
    monkeypatch.chdir(tmp_path)
    for ref, folder, message in [
        ("prod", "ftp://localhost/dist", "are written to a folder"),
        ("prod", "", "are written to a folder"),
        ("prdo", "dist", "has no tag"),
    ]:
        assert main(["export", ref, folder, kind, "--store", store.url])
        assert message in capsys.readouterr().err
    assert os.listdir() == ["store"]


def succeed(*command):
    done = run(command)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_an_images_layer_is_a_store_that_launches_and_has_every_platform(built, store, tmp_path):
    other = add_platforms(store, built)
    done = export_image(store, "all", tmp_path / "image")

    def blob(descriptor):
        path = tmp_path / "image/blobs/sha256" / descriptor["digest"].removeprefix("sha256:")
        assert digest(path.read_bytes()) == path.name
        return path

    manifests = json.loads(blob(done).read_bytes())["manifests"]
    assert {one["platform"]["architecture"] for one in manifests} == {"amd64", "arm64"}
    (layer,) = json.loads(blob(manifests[0]).read_bytes())["layers"]
    shutil.unpack_archive(blob(layer), volume := tmp_path / "volume", "tar")
    indexes = releases.read_indexes(open_store(volume), done["release"])
    names = {f"{MACHINE}-cu12", f"{MACHINE}-cu13", f"{other}-cu13"}
    assert {one.platform.name for one in indexes} == names
    assert shifted("all", store=volume) == 31
    assert main(["audit", "all", "--store", str(volume)]) == 0


@pytest.mark.full
def test_skopeo_copies_the_image_and_umoci_unpacks_a_store_that_launches(built, store, tmp_path):
    add_platforms(store, built)
    policy = tmp_path / "policy.json"
    policy.write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
    skopeo = need("skopeo"), "--policy", policy
    for ref in ("prod", "all"):
        done = export_image(store, ref, tmp_path / ref)
        assert export_image(store, ref, tmp_path / ref) == done
        manifest = succeed(*skopeo, "inspect", "--raw", done["image"])
        assert done["digest"] == f"sha256:{digest(manifest.encode())}"
        succeed(*skopeo, "copy", done["image"], f"oci:{tmp_path}/pulled:{ref}")
    for architecture in ("amd64", "arm64"):
        found = json.loads(
            succeed(*skopeo, "--override-arch", architecture, "inspect", done["image"])
        )
        assert (found["Os"], found["Architecture"]) == ("linux", architecture)
        assert found["Labels"] == {"org.opencontainers.image.revision": done["release"]}

    image, volume = f"{tmp_path}/pulled:prod", tmp_path / "bundle/rootfs"
    succeed(need("umoci"), "unpack", "--rootless", "--image", image, volume.parent)
    paths = [volume, *volume.rglob("*")]
    # A pod's user owns none of it.
    assert all(path.stat().st_mode & 0o7 == (5 if path.is_dir() else 4) for path in paths)
    before = contents(volume)
    succeed("chmod", "-R", "a-w", volume)
    launched = Host(tmp_path / "host").execute(SHIFT, "prod", AOT_STORE=volume)
    assert launched.stdout == "31.0\n", launched.stderr
    assert contents(volume) == before
    succeed("chmod", "-R", "u+w", volume)

    damage(max((tmp_path / "prod/blobs/sha256").iterdir(), key=os.path.getsize))
    assert run([*skopeo, "copy", f"oci:{tmp_path}/prod", f"dir:{tmp_path}/damaged"]).returncode
