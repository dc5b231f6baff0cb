"""The `aot dump` command."""

from argparse import Namespace

from aot.cli.command import PATHS, Report, command, flag, option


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
    from aot.workflows.dump import dump

    files = dump(args.paths, args.to, args.arch, args.where, args.line_info)
    return Report({"files": files}, "\n".join(path for paths in files.values() for path in paths))
