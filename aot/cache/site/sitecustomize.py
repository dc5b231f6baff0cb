"""Turn the cache on in a Python that has this folder on its path, with or without cute-aot.

A program's children may run any Python, so this file keeps to what Python 2.7 can run.
"""

import os
import sys

if sys.version_info[:2] >= (3, 10):  # noqa: UP036
    __import__("cute_aot_jit").start()

# This file hides the environment's own, which must still run. Its folder stays on the path,
# because torch makes its children's PYTHONPATH from that.
_here, _this = os.path.dirname(os.path.abspath(__file__)), sys.modules.pop(__name__)
_hidden = [pair for pair in enumerate(sys.path) if os.path.abspath(pair[1]) == _here]
sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _here]
try:
    __import__(__name__)
except ImportError as error:
    if __name__ not in str(error):
        raise
finally:
    sys.modules.setdefault(__name__, _this)
    for _place, _folder in _hidden:
        sys.path.insert(_place, _folder)
