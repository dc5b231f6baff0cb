"""`aot doctor`: check this machine and its services."""

from argparse import ArgumentParser, Namespace

from aot.cli.command import Report


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--broker", metavar="URL", help="default: $AOT_BROKER")


def run(args: Namespace) -> Report:
    from aot.health import examine

    checks = examine(args.store, args.broker)
    healthy = all(check.status != "failed" for check in checks)
    return Report(
        {"ok": healthy, "checks": [check._asdict() for check in checks]},
        "\n".join(f"{check.status:7}{check.name:14}{check.detail}" for check in checks),
        0 if healthy else 1,
    )
