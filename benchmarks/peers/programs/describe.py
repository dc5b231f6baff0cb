"""Print the hardware, and the versions of the packages that this Python has."""

import json
import os
import platform
import re
import shutil
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

PACKAGES = ("nvidia-cutlass-dsl", "apache-tvm-ffi", "torch", "triton")
PACKAGES += ("quack-kernels", "flash-attn-4", "vllm", "fla-core")

model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M)
found = {"CPU": f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}"}
if shutil.which("nvidia-smi"):
    query = ["nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    if not answer.returncode:
        found["GPU"], found["driver"] = answer.stdout.strip().split(", ")
found["Python"] = platform.python_version()
for name in PACKAGES:
    with suppress(metadata.PackageNotFoundError):
        found[name] = metadata.version(name)
print(json.dumps(found))
