"""`aot.jax` on host kernels. `test_adapters.py` runs this file where JAX is installed."""

import copy
import os
import pickle
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import aot
from aot.jax import functional

X, W = np.arange(24, dtype="float32").reshape(3, 8), np.arange(8, dtype="float32")


@pytest.fixture
def kernels():
    return aot.open(store=os.environ["AOT_TEST_STORE"])


@pytest.fixture
def affine(kernels):
    return functional(kernels.get("affine.v2", step=2))


def test_a_kernel_runs_eagerly_and_under_jit_and_vmap(kernels, affine):
    expected = X * W * 0.5 + 2
    np.testing.assert_array_equal(affine(X, W, 0.5), expected)
    np.testing.assert_array_equal(jax.jit(lambda x: -affine(-x, W, -0.5))(X), -expected)
    batched = jax.vmap(lambda x: affine(x, W, 0.5))(jnp.stack([X, X * 0]))
    np.testing.assert_array_equal(batched, [expected, np.full_like(X, 2)])
    assert kernels.stats()["launches"] == 4
    assert "torch" not in sys.modules


def test_the_kernel_still_takes_other_arrays(kernels, affine):
    y = np.zeros_like(X)
    kernels.get("affine.v2", step=2)(X, W, y, 1.0)
    np.testing.assert_array_equal(affine(X, W, 1), y)
    assert kernels.stats()["launches"] == 2


def test_interleaved_arguments_reach_their_places(kernels):
    pairs = jax.jit(functional(kernels["pairs"]), static_argnums=(1, 3))
    sums, picked = pairs(jnp.arange(6.0), 10, jnp.arange(6), True)
    assert (sums.tolist(), picked.tolist()) == ([1, 5, 9], [11, 13, 15])


def test_a_miss_is_raised_while_tracing(kernels, affine):
    with pytest.raises(aot.NoVariantError, match=r"add 4 to matrix\.hidden"):
        jax.jit(lambda x, w: affine(x, w, 1.0))(X[:, :4], W[:4])
    assert (kernels.stats()["misses"], kernels.stats()["launches"]) == (1, 0)


def test_what_jax_cannot_pass_is_refused(kernels, affine):
    with pytest.raises(aot.UsageError, match="scale must be a Python number"):
        jax.jit(affine)(X, W, 1.0)
    with pytest.raises(aot.UsageError, match="takes x, w, scale, and got 2"):
        affine(X, W)
    with pytest.raises(aot.UsageError, match="passes integers as int64"):
        functional(kernels["pairs"])(jnp.arange(6.0), 2**63, jnp.arange(6), True)
    with pytest.raises(aot.UsageError, match="only row-major"):
        functional(kernels.get("convert", layout="column"))
    with pytest.raises(aot.UsageError, match="do not decide the dimension k"):
        functional(kernels["head"])


def test_fp4_arrays_are_passed_as_pairs(kernels):
    swap = functional(kernels["swap"])
    x = jnp.array([0.5, 1, -2, 3, 4, -6], jnp.float4_e2m1fn)
    assert swap(x).astype("float32").tolist() == [1, 0.5, 3, -2, -6, 4]
    with pytest.raises(aot.NoVariantError, match="float4_e2m1fn"):
        swap(x[:3])


def test_a_function_is_copied_and_pickled(affine):
    for again in (copy.deepcopy(affine), pickle.loads(pickle.dumps(affine))):
        np.testing.assert_array_equal(jax.jit(again, static_argnums=2)(X, W, 1.0), X * W + 2)


def test_a_deleted_array_is_a_miss(kernels):
    x = jnp.array(X)
    x.delete()
    with pytest.raises(aot.NoVariantError, match="x cannot be passed through DLPack"):
        kernels.get("affine.v2", step=2)(x, W, np.zeros_like(X), 1.0)


def test_a_device_with_no_library_is_named_at_run_time(kernels):
    with pytest.raises(jax.errors.JaxRuntimeError, match="add host to arch"):
        functional(kernels["gpu_only"])(W).block_until_ready()
