"""Adapters that call QuACK's functions. Each makes it compile one kernel."""

import torch
from quack.cross_entropy import cross_entropy_fwd
from quack.rmsnorm import rmsnorm_bwd, rmsnorm_fwd
from quack.softmax import softmax_fwd


def sample(dtype, *shape, device="cpu"):
    """Return a tensor. Only its dtype and shape matter, because nothing is launched."""
    return torch.empty(shape, dtype=getattr(torch, dtype.__name__.lower()), device=device)


def rmsnorm(dtype, hidden, store_rstd=False):
    rmsnorm_fwd(sample(dtype, 1, hidden), sample(dtype, hidden), store_rstd=store_rstd)


def rmsnorm_backward(dtype, hidden, rows=4096):
    # This one asks the tensors' GPU for its SMs, and chooses its kernel by the number of rows too.
    x, weight = sample(dtype, rows, hidden, device="cuda"), sample(dtype, hidden, device="cuda")
    rmsnorm_bwd(x, weight, x, torch.empty(rows, device="cuda"))


def softmax(dtype, columns):
    softmax_fwd(sample(dtype, 1, columns))


def cross_entropy(dtype, classes):
    cross_entropy_fwd(sample(dtype, 1, classes), torch.zeros(1, dtype=torch.int64))
