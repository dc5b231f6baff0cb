"""Run FlashInfer's own command for sampling.cu, and print each time's seconds: nvcc_command.py N"""

import json
import subprocess
import sys
import time

from flashinfer.jit.sampling import gen_sampling_module

module = gen_sampling_module()
module.write_ninja()
listed = subprocess.check_output(["ninja", "-f", module.ninja_path, "-t", "commands"], text=True)
(command,) = (line for line in listed.splitlines() if "/sampling.cu " in line)
seconds = []
for _ in range(int(sys.argv[1])):
    started = time.monotonic()
    subprocess.run(command, shell=True, check=True, cwd=module.ninja_path.parent)
    seconds.append(time.monotonic() - started)
print(json.dumps(seconds))
