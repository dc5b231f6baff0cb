"""Run the files of `deploy/` with no container engine: `make test-deploy`.

It builds the images, and then runs `checks.py` in namespaces of its own, which have no route to
any network and end with it. Arguments go to pytest. `--reuse-images` skips the build.
"""

import os
import sys

from deployment import compose, images
from services import program
from system_programs import need

if os.geteuid():
    sys.exit("This needs root, to run install steps in a chroot and containers as other users.")

arguments = [word for word in sys.argv[1:] if word != "--reuse-images"]
if arguments == sys.argv[1:]:
    for name in dict.fromkeys(map(compose.image_name, compose.read().values())):
        images.load(name, build=True)
# Nothing can be downloaded from here on.
program("docker-compose")
for name in ("prometheus", "umoci"):
    need(name)

checks = os.path.join(os.path.dirname(__file__), "checks.py")
private = "--mount", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"
os.execvp(
    "unshare", ["unshare", *private, sys.executable, "-m", "pytest", "-xv", checks, *arguments]
)
