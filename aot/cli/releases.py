"""Commands that read a release: `aot show`, `diff`, `audit` and `fetch`."""

from argparse import Namespace
from dataclasses import asdict
from textwrap import indent
from typing import Any

from aot.cli.command import REF, Report, command, flag, option, plural
from aot.model.labels import spell_point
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
    from aot.store import record_files
    from aot.workflows.inventory import inventory
    from aot.workflows.recorded import list_record

    if record_files.is_record(args.ref):
        found = list_record(record_files.read(args.ref))
        return Report(found, "\n".join(_recorded_lines(found)))
    found = inventory(open_store(args.store), args.ref)
    lines = [
        f"release {found['release']}",
        f"tags: {', '.join(found['tags']) or 'none'}",
        *(_PLATFORM.format(**platform) for platform in found["platforms"].values()),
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


def _recorded_lines(found: dict[str, Any]) -> list[str]:
    lines = [plural(len(found["recorded"]), "recorded compile")]
    for one in found["recorded"]:
        lines.append("  {kernel} {arch} for {platform}, {key:.12}: {compiler}".format(**one))
    return lines + [
        "not recorded: {kernel}: {reason}".format(**one) for one in found.get("skipped", ())
    ]


@command(option("old", metavar="REF"), option("new", metavar="REF"))
def diff(args: Namespace) -> Report:
    """Show what changed between two releases, and which input changed it."""
    from aot.workflows.diff import diff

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
        lines.append(": ".join(["{change} {kernel} {arch} {key:.12}".format(**one), *one["why"]]))
    if not (found["libraries"] or found.get("recorded")):
        lines.append("no variant differs")
    return Report(found, "\n".join(lines))


@command(REF, flag("--rebuild", "also compile its sources again, and compare the libraries"))
def audit(args: Namespace) -> Report:
    """Check every stored file of a release against its digest."""
    from aot.workflows.audit import audit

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
    from aot.workflows.copying import fetch

    done = fetch(store_url(args.store), args.ref, args.cache_dir, args.arch or ())
    text = "{release} is in {cache_dir}: {downloads} downloaded, {cache_hits} there already"
    return Report(done, text.format(**done))
