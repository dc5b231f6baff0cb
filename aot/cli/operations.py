"""Commands for operating a store: `aot tag`, `rollback`, `sign`, `gc` and `doctor`."""

import json
import os
import sys
import time
from argparse import Namespace
from contextlib import closing
from dataclasses import asdict

from aot.cli.command import BROKER, Report, command, flag, given, option, warn
from aot.errors import UsageError
from aot.store import open_store, tags

KEEP_REST = flag("--keep-rest", "keep what the tag serves and the new release lacks")
DROP = flag("--drop", "stop serving what the tag serves and the new release lacks")
_KEY_HELP = "an Ed25519 private key to sign with; may be repeated"
SIGN = option("--sign", action="append", metavar="KEYFILE", help=_KEY_HELP)


@command(
    option("tag", nargs="?", metavar="TAG"),
    option("ref", nargs="?", metavar="REF", help="a tag or a digest"),
    KEEP_REST,
    DROP,
    SIGN,
)
def tag(args: Namespace) -> Report:
    """Move TAG to the release REF. With no REF, show its history. With no TAG, list the tags."""
    from aot.releases.promote import open_signer, promote, tag_history
    from aot.store import signers

    store = open_store(args.store)
    if args.ref is not None:
        choice = given(args, "keep_rest", "drop")
        move = promote(store, args.tag, args.ref, signer=open_signer(args.sign), **choice)
        warn(move.warnings)
        return Report({"tag": args.tag, **move._asdict()}, f"{args.tag} -> {move.release}")
    if args.keep_rest or args.drop or args.sign:
        raise UsageError("--keep-rest, --drop and --sign apply to a move. Write `aot tag TAG REF`.")
    if args.tag is None:
        found = tags.read_all(store)
        signed = {tag: signers.read_tag(store, tag) for tag in found}
        lines = [f"{tag} -> {to}  {signers.describe(signed[tag])}" for tag, to in found.items()]
        return Report({"tags": found, "signatures": signed}, "\n".join(lines))
    report = tag_history(store, args.tag)
    own, target = (signers.describe(report[key]) for key in ("signatures", "release_signatures"))
    lines = [f"{args.tag} -> {report['release']}  tag: {own}; release: {target}"]
    for one in reversed(report["history"]):
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(one["time"]))
        notes = "  rollback" * one["rollback"] + "  unconfirmed" * (not one["confirmed"])
        lines.append(f"  {when}  {one['release']}{notes}")
    return Report(report, "\n".join(lines))


@command(option("tag", metavar="TAG"), SIGN)
def rollback(args: Namespace) -> Report:
    """Move a tag back to the release that it named before."""
    from aot.releases.promote import open_signer, roll_back

    move = roll_back(open_store(args.store), args.tag, open_signer(args.sign))
    warn(move.warnings)
    text = f"{args.tag} -> {move.release} (was {(move.previous or '')[:12]})"
    return Report({"tag": args.tag, **move._asdict()}, text)


@command(
    option("ref", metavar="REF", help="a tag or a digest"),
    option("--key", action="append", required=True, metavar="KEYFILE", help=_KEY_HELP),
)
def sign(args: Namespace) -> Report:
    """Sign a stored release, and the tag if REF is one."""
    from aot.releases.promote import sign
    from aot.store.signing import Signer

    done = sign(open_store(args.store), args.ref, Signer(args.key))
    warn(done["warnings"])
    what = f"{done['tag']} -> {done['release']}" if done["tag"] else done["release"]
    return Report(done, f"signed {what} with {', '.join(done['keys'])}")


@command(
    flag("--apply", "delete, instead of only reporting"),
    flag("--releases", "also remove releases that no tag keeps"),
    option("--cache-days", type=float, metavar="N", help="days to keep cache entries (30)"),
    option("--record-days", type=float, metavar="N", help="days to keep build logs (90)"),
    option("--release-days", type=float, metavar="N", help="days to keep unused releases (30)"),
    option("--keep", type=int, metavar="N", help="keep releases in a tag's last N moves (5)"),
)
def gc(args: Namespace) -> Report:
    """Report old data that can be removed from the store. With --apply, delete it."""
    from aot.releases.gc import Policy, collect

    policy = Policy(**given(args, "cache_days", "record_days", "releases", "release_days", "keep"))
    done = collect(open_store(args.store), policy, apply=args.apply)
    lines = [
        *(f"release {release}" for release in done.releases),
        f"{'removed' if done.applied else 'would remove'} {done.bytes / 2**20:.1f} MiB: cache "
        f"entries {done.cache_entries}, records {done.records}, releases {len(done.releases)}",
    ]
    if not done.applied:
        lines.append("This was a dry run. Add --apply to delete.")
    return Report(asdict(done), "\n".join(lines))


@command(option("ref", nargs="?", metavar="REF", help="a release that should run here"), BROKER)
def doctor(args: Namespace) -> Report:
    """Check this machine and its services, and whether it can run a release."""
    from aot.doctor import examine

    checks = examine(args.store, args.broker, args.ref)
    healthy = all(check.status != "failed" for check in checks)
    return Report(
        {"ok": healthy, "checks": [check._asdict() for check in checks]},
        "\n".join(f"{check.status:7}{check.name:14}{check.detail}" for check in checks),
        0 if healthy else 1,
    )


@command(
    option("--port", type=int, default=8780, metavar="N", help="the port (8780); 0 picks one"),
    option("--host", default="127.0.0.1", help="the address to listen on (127.0.0.1)"),
    option("--prefix", default="", metavar="PATH", help="the path that a proxy serves it under"),
    option("--allow-host", action="append", metavar="NAME", help="also answer to this host name"),
    BROKER,
    option("--metrics-url", metavar="URL", help="the metrics Redis ($AOT_METRICS_URL)"),
)
def dashboard(args: Namespace) -> Report:
    """Serve web pages about builds, releases and misses, with a JSON API and /metrics."""
    from aot.dashboard.backends import Backends
    from aot.dashboard.server import serve

    def ready(url: str, local: bool) -> None:
        warning = "" if local else " It has no authentication, and other machines can reach it."
        print(f"The dashboard is at {url} until you press Ctrl-C.{warning}", file=sys.stderr)
        if args.json:
            # A script needs the address now, and not when the server has stopped.
            print(json.dumps({"url": url}), flush=True)
            args.json = False

    broker = os.environ.get("AOT_BROKER") if args.broker is None else args.broker
    metrics = os.environ.get("AOT_METRICS_URL") if args.metrics_url is None else args.metrics_url
    with closing(Backends(open_store(args.store), broker, metrics)) as backends:
        options = {"host": args.host, "port": args.port, "prefix": args.prefix}
        serve(backends, **options, allowed_hosts=args.allow_host or (), ready=ready)
    return Report({}, "")
