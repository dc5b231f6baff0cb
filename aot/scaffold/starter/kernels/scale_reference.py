"""What the kernel computes, in NumPy. Each parameter is bound by name from the manifest."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def scale(x: NDArray[Any], factor: float) -> NDArray[Any]:
    return x.astype(np.float32) * factor
