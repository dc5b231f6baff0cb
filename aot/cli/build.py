"""The `aot build` command."""

import gc
import sys
from argparse import Namespace

from aot.cli.command import (
    BROKER,
    JOBS,
    TOOLCHAIN,
    Report,
    command,
    flag,
    given,
    option,
    plural,
    warn,
)
from aot.cli.operations import DROP, KEEP_REST, SIGN
from aot.errors import BuildError


@command(
    option("paths", nargs="+", metavar="PATH", help="a manifest, a folder of them, or a record"),
    option("--tag", default="latest", help="the tag to move (latest)"),
    option("--arch", action="append", help="only this architecture of manifests; may be repeated"),
    JOBS,
    BROKER,
    TOOLCHAIN,
    option("--timeout", type=float, metavar="SECONDS", help="the limit for each compile (600)"),
    option("--memory-limit", type=float, metavar="GIB", help="the limit for each compile (8)"),
    flag("--verify", "move the tag only if the variants pass `aot verify`"),
    option("--waive", action="append", metavar="ARCH", help="an architecture or platform to skip"),
    option("--verify-timeout", type=float, metavar="SECONDS", help="the limit per launch (30)"),
    KEEP_REST,
    DROP,
    SIGN,
    flag("--allow-incomplete", "build a record that lacks some of its program's compiles"),
    flag("--explain", "say which input made each variant compile"),
    on_error={"release": None, "variants": 0, "compiled": 0, "cached": 0, "failed": 0},
)
def build(args: Namespace) -> Report:
    """Compile the variants that the store lacks, publish a release and move a tag."""
    from aot.build import build

    # A plan is millions of objects that stay alive. Scanning them took a quarter of the CPU time.
    gc.set_threshold(100_000)
    options = given(
        args, "store", "tag", "arch", "jobs", "broker", "toolchain", "keep_rest", "drop", "sign"
    )
    options |= given(args, "timeout", "memory_limit", "verify", "waive", "verify_timeout")
    options |= given(args, "allow_incomplete")
    failure = None
    try:
        result = build(args.paths, progress=True, **options)
    except BuildError as error:
        if error.result is None:
            raise
        result, failure = error.result, error
    warn(result.warnings)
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
