"""Commands that read a release: `aot show`, `diff`, `audit` and `fetch`."""

from argparse import Namespace
from dataclasses import asdict
from textwrap import indent
from typing import Any

from aot.cli.command import REF, Report, command, flag, given, option, plural, warn
from aot.cli.operations import SIGN
from aot.errors import UsageError
from aot.model.labels import spell_point, spell_variant
from aot.store import open_store, store_url

_PLATFORM = (
    "built for {machine} and CUDA {cuda}, with DSL {dsl}; "
    "needs tvm-ffi {tvm_ffi}, and CUDA {driver} for GPU code"
)
_SHOWN = "a tag, a digest or a record file (latest)"
_RESOURCES = (
    "      {registers} registers, spills {spill_stores} bytes out and {spill_loads} in, "
    "static shared memory {static_shared} bytes"
)


@command(option("ref", nargs="?", default="latest", metavar="REF", help=_SHOWN))
def show(args: Namespace) -> Report:
    """List the kernels, libraries and variants of a release, or the compiles in a record."""
    from aot.measure.results import Verdict
    from aot.releases.inventory import inventory
    from aot.releases.recorded import list_record
    from aot.store import record_files, signers

    if record_files.is_record(args.ref):
        found = list_record(record_files.read(args.ref))
        return Report(found, "\n".join(_recorded_lines(found)))
    found = inventory(open_store(args.store), args.ref)
    lines = [
        f"release {found['release']}",
        f"tags: {', '.join(found['tags']) or 'none'}",
        f"release: {signers.describe(found['signatures'])}",
        *(f"tag {name}: {signers.describe(own)}" for name, own in found["tag_signatures"].items()),
        *(
            (_PLATFORM if one["cuda"] else "built for {machine}").format(**one)
            for one in found["platforms"].values()
        ),
    ]
    for kernel in found["kernels"]:
        selectors = f", selected by {', '.join(kernel['selectors'])}" if kernel["selectors"] else ""
        lines += ["", f"{kernel['name']}({', '.join(kernel['args'])}){selectors}"]
        for library in kernel["libraries"]:
            count = plural(len(library["variants"]), "variant")
            size = f"{library['size'] / 1024:.0f} KiB"
            where = library["arch"] + f" for {library['platform']}" * (len(found["platforms"]) > 1)
            lines.append(f"  {where}: {count}, {size}, library {library['digest'][:12]}")
            for variant in library["variants"]:
                storage = variant["storage"] and f"storage {variant['storage']} bytes"
                parts = spell_point(variant["labels"]), variant["signature"], storage
                lines.append("    " + "  ".join(part for part in parts if part))
                lines += [_RESOURCES.format(**used) for used in variant["resources"]]
                lines += [indent(str(Verdict(**one)), " " * 6) for one in variant["verdicts"]]
    if "recorded" in found:
        lines += ["", *_recorded_lines(found)]
    return Report(found, "\n".join(lines))


def _named(one: dict[str, Any]) -> str:
    return spell_variant(one["kernel"], one["arch"], one["labels"], None)


def _recorded_lines(found: dict[str, Any]) -> list[str]:
    lines = [plural(len(found["recorded"]), "recorded compile")]
    for one in found["recorded"]:
        lines.append("  {} for {platform}, {key:.12}: {compiler}".format(_named(one), **one))
    return lines + [
        "not recorded: {kernel}: {reason}".format(**one) for one in found.get("skipped", ())
    ]


@command(option("old", metavar="REF"), option("new", metavar="REF"))
def diff(args: Namespace) -> Report:
    """Show what changed between two releases, and which input changed it."""
    from aot.releases.diff import diff

    found = diff(open_store(args.store), args.old, args.new)
    lines = [f"{found['old'][:12]} -> {found['new'][:12]}"]
    for library in found["libraries"]:
        same = ": the same bytes, so nothing to download" * library["same_bytes"]
        platform = f" for {library['platform']}" if "platform" in library else ""
        lines.append(f"{library['kernel']} {library['arch']}{platform}{same}")
        for variant in library["variants"]:
            what = f"  {variant['change']} {spell_point(variant['labels'])}".rstrip()
            lines.append(": ".join(filter(None, (what, "; ".join(variant["why"])))))
        if not library["variants"]:
            lines.append("  the same recipes, in another order or with another linker")
    for one in found.get("recorded", ()):
        lines.append(": ".join([f"{one['change']} {_named(one)} {one['key']:.12}", *one["why"]]))
    if not (found["libraries"] or found.get("recorded")):
        lines.append("no variant differs")
    return Report(found, "\n".join(lines))


@command(REF, flag("--rebuild", "also compile its sources again, and compare the libraries"))
def audit(args: Namespace) -> Report:
    """Check every stored file of a release against its digest."""
    from aot.releases.audit import audit

    found = audit(open_store(args.store), args.ref, rebuild=args.rebuild)
    lines = [*found.problems, *(f"since it was built, {note}" for note in found.notes)]
    lines += [f"warning: {warning}" for warning in found.warnings]
    lines += [
        f"{name} was not rebuilt: this machine has another toolchain" for name in found.skipped
    ]
    rebuilt = f", {found.rebuilt} of them rebuilt" * args.rebuild
    lines.append(
        f"{found.release[:12]}: {plural(found.files, 'file')} checked{rebuilt}, "
        f"{plural(len(found.problems), 'problem')}"
    )
    ok = not found.problems
    return Report({"ok": ok, **asdict(found)}, "\n".join(lines), 0 if ok else 1)


@command(
    REF,
    option("--cache-dir", metavar="DIR", help="the cache's folder ($AOT_CACHE_DIR)"),
    option("--arch", action="append", help="only the libraries for this GPU and for the host"),
)
def fetch(args: Namespace) -> Report:
    """Download a release into the loader's disk cache."""
    from aot.releases.copying import fetch

    done = fetch(store_url(args.store), args.ref, args.cache_dir, args.arch or ())
    text = "{release} is in {cache_dir}: {downloads} downloaded, {cache_hits} there already"
    return Report(done, text.format(**done))


@command(
    option("ref", metavar="REF", help="a tag or a digest"),
    option("folder", metavar="DIR", help="an empty folder or s3:// prefix; any folder for wheels"),
    flag("--wheel", "write a wheel for each platform, for `pip install`"),
    option("--name", help="the wheel's name (aot-kernels)"),
    option("--version", help="the wheel's version (the time at which the tag moved)"),
    flag("--oci", "write an OCI image layout, for a Kubernetes image volume"),
    SIGN,
)
def export(args: Namespace) -> Report:
    """Copy one release into a new store in a folder, into wheels, or into an image."""
    naming = given(args, "name", "version")
    if args.wheel and args.oci:
        raise UsageError("give either --wheel or --oci, and run the command twice for both.")
    if naming and not args.wheel:
        raise UsageError("--name and --version describe a wheel, so they need --wheel.")
    store = open_store(args.store)
    if args.wheel:
        from aot.releases.wheel import export_wheels

        done = export_wheels(store, args.ref, args.folder, signers=args.sign, **naming)
        place = " and ".join(wheel["path"] for wheel in done["wheels"])
    elif args.oci:
        from aot.releases.oci import export_image

        done = export_image(store, args.ref, args.folder, args.sign)
        place = f"the image {done['image']} ({done['digest']})"
    else:
        from aot.releases.copying import export

        done = export(store, args.ref, args.folder, args.sign)
        place = done["store"]
    warn(done["warnings"])
    return Report(done, f"{done['release']} is in {place}, as {', '.join(done['tags'])}")
