"""Commands for writing manifests: `aot init`, `aot check` and `aot schema`."""

import json
import shlex
from argparse import Namespace

from aot.cli.command import PATHS, Report, command, flag, option, plural, warn
from aot.model.arch import TARGETS
from aot.model.labels import spell_point


@command(
    option("folder", nargs="?", default=".", metavar="DIR", help="where to write them (.)"),
    option(
        "--from",
        dest="record",
        metavar="FILE",
        help="a record, to write manifests of",
    ),
)
def init(args: Namespace) -> Report:
    """Write a working manifest and kernel to start from."""
    from aot.scaffold import write_from_record, write_starter

    paths, left_out = (
        write_from_record(args.folder, args.record)
        if args.record is not None
        else (write_starter(args.folder), [])
    )
    warn(warnings := [f"no manifest for {line}" for line in left_out])
    files = [str(path) for path in paths]
    lines = [*(f"wrote {path}" for path in files), f"next: aot build {shlex.quote(args.folder)}"]
    return Report({"files": files, "warnings": warnings}, "\n".join(lines))


@command(PATHS, on_error={"variants": 0})
def check(args: Namespace) -> Report:
    """Validate manifests and list their variants, without running any kernel code."""
    from aot.builder.advice import manifest_warnings
    from aot.compilers.toolchain import installed_targets
    from aot.manifest import load

    manifests = load(args.paths, installed_targets() or TARGETS)
    warnings = list(manifest_warnings(manifests))
    warn(warnings)
    lines, kernels = [], []
    for manifest in manifests:
        selectors = f", selected by {', '.join(manifest.selectors)}" if manifest.selectors else ""
        count = plural(len(manifest.points), "variant")
        lines.append(f"{manifest.kernel} ({manifest.path}): {count}{selectors}")
        variants = []
        for point in manifest.points:
            arch, storage = point.variant.arch, point.variant.storage
            size = f"  storage {storage.size} bytes" if storage else ""
            tuned = f"  tuned to {spell_point(point.tuned)}" if point.winner else ""
            lines.append(f"  {arch:8} {spell_point(point.labels)}{size}{tuned}".rstrip())
            variants.append(
                {
                    "arch": arch,
                    "labels": point.labels,
                    "storage": storage and storage.size,
                    "tune": point.tuned,
                }
            )
        kernels.append(
            {
                "name": manifest.kernel,
                "manifest": str(manifest.path),
                "selectors": manifest.selectors,
                "variants": variants,
            }
        )
    total = sum(len(manifest.points) for manifest in manifests)
    lines.append(f"{plural(len(manifests), 'manifest')}, {plural(total, 'variant')}")
    return Report({"variants": total, "kernels": kernels, "warnings": warnings}, "\n".join(lines))


@command()
def schema(args: Namespace) -> Report:
    """Print the JSON Schema of manifests, for editors."""
    from aot.scaffold import SCHEMA

    text = SCHEMA.read_text()
    return Report(json.loads(text), text.rstrip())


@command(
    PATHS,
    option("--to", default=".aot/dump", metavar="FOLDER", help="where to write (.aot/dump)"),
    option("--arch", action="append", default=[], help="only this architecture; may be repeated"),
    option("--where", action="append", default=[], metavar="AXIS=VALUE", help="only such variants"),
    flag("--line-info", "compile with line info, which maps instructions to source lines"),
    on_error={"files": {}},
)
def dump(args: Namespace) -> Report:
    """Compile variants again, and keep their PTX, cubins and objects."""
    from aot.builder.dump import dump

    files = dump(args.paths, args.to, args.arch, args.where, args.line_info)
    return Report({"files": files}, "\n".join(path for paths in files.values() for path in paths))
