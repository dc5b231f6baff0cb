"""The command that copies a release out of its store: to a folder, to wheels or to an image."""

from argparse import Namespace

from aot.cli.command import Report, command, flag, given, option, warn
from aot.cli.operations import SIGN
from aot.errors import UsageError
from aot.store import open_store


@command(
    option("ref", metavar="REF", help="a tag or a digest"),
    option("folder", metavar="DIR", help="a new or empty folder, or any folder for wheels"),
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
        from aot.workflows.wheel import export_wheels

        done = export_wheels(store, args.ref, args.folder, signers=args.sign, **naming)
        place = " and ".join(wheel["path"] for wheel in done["wheels"])
    elif args.oci:
        from aot.workflows.oci import export_image

        done = export_image(store, args.ref, args.folder, args.sign)
        place = f"the image {done['image']} ({done['digest']})"
    else:
        from aot.workflows.copying import export

        done = export(store, args.ref, args.folder, args.sign)
        place = done["store"]
    warn(done["warnings"])
    return Report(done, f"{done['release']} is in {place}, as {', '.join(done['tags'])}")
