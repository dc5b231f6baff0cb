"""NumPy references for the example GEMMs."""

import numpy as np


def gemm(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return (a.astype(np.float32) @ b.astype(np.float32)).astype(a.dtype)


def gemm_silu(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    acc = a.astype(np.float32) @ b.astype(np.float32)
    return (acc * np.exp(-np.logaddexp(0, -acc))).astype(a.dtype)


def linear(a: np.ndarray, b: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return (a.astype(np.float32) @ b.astype(np.float32) + bias.astype(np.float32)).astype(a.dtype)
