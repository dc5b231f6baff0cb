"""`aot build`: compile what the store lacks, publish a release and move a tag."""

import sys
from argparse import SUPPRESS, ArgumentParser, Namespace

from aot.cli.command import Report, plural
from aot.errors import BuildError

NOTHING_DONE = {"release": None, "variants": 0, "compiled": 0, "cached": 0, "failed": 0}
_OPTIONS: tuple[str, ...] = (
    "store",
    "tag",
    "arch",
    "jobs",
    "broker",
    "toolchain",
    "timeout",
    "memory_limit",
)
_OPTIONS += ("verify", "waive", "verify_timeout")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="PATH", help="a manifest, or a folder of them")
    add("--tag", default="latest", help="the tag to move (default: latest)")
    add("--arch", action="append", help="build only this of the manifests' architectures")
    add("--jobs", "-j", type=int, metavar="N", help="compiles at once (default: the cores)")
    add("--broker", metavar="URL", help="the fleet's Redis (default: $AOT_BROKER, or build here)")
    add("--toolchain", metavar="DIGEST", help="which of the fleet's toolchains to use")
    add("--timeout", type=float, default=SUPPRESS, metavar="SECONDS", help="per variant (600)")
    add("--memory-limit", type=float, default=SUPPRESS, metavar="GIB", help="per variant (8)")
    add("--verify", action="store_true", help="move the tag only if the variants pass `aot verify`")
    add("--waive", action="append", metavar="ARCH", help="with --verify, do not run this one")
    add("--verify-timeout", type=float, metavar="SECONDS", help="per launch (30)")
    add("--explain", action="store_true", help="say which input made each variant compile")


def run(args: Namespace) -> Report:
    from aot.build import build

    options = {name: getattr(args, name) for name in _OPTIONS if hasattr(args, name)}
    failure = None
    try:
        result = build(args.paths, progress=True, **options)
    except BuildError as error:
        if error.result is None:
            raise
        result, failure = error.result, error
    for warning in result.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    if failure:
        print(failure, file=sys.stderr)

    lines = [f"{item}: {'; '.join(item.why)}" for item in result.compiles if args.explain]
    lines.append(
        f"{plural(result.variants, 'variant')}: {result.compiled} compiled, "
        f"{result.cached} cached, {result.failed} failed, in {result.seconds:.1f} s"
    )
    if result.verification:
        counts = "{verified} verified, {unverified} unverified, {failed} failed"
        lines.append(f"{counts} ({{cached}} from the cache)".format(**result.verification))
    if result.release:
        lines.append(f"{result.tag} -> {result.release}")
    return Report(result.to_json(), "\n".join(lines), 1 if failure else 0)
