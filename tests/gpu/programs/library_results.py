"""Save inputs, and what QuACK and FlashAttention make of them: python library_results.py FILE"""

import sys

import torch
from flash_attn.cute import flash_attn_varlen_func
from quack.rmsnorm import rmsnorm

HIDDEN, HEADS, KV_HEADS, SIZE, SCALE, EPS = 4096, 8, 2, 128, 0.2, 0.5


def random(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def integers(values):
    return torch.tensor(values, device="cuda", dtype=torch.int32)


def attention(q, k, v, **keywords):
    return flash_attn_varlen_func(q, k, v, softmax_scale=SCALE, causal=True, **keywords)[0]


def normalised(rows):
    fused, weight, dy = random(rows, 3 * HIDDEN), random(HIDDEN), random(rows, HIDDEN)
    leaves = [one.clone().requires_grad_() for one in (fused, weight)]
    y = rmsnorm(leaves[0][:, HIDDEN : 2 * HIDDEN], leaves[1], eps=EPS)
    return (fused, weight, dy, EPS), (y.detach(), *torch.autograd.grad(y, leaves, dy))


def varlen(starts):
    fused, starts = random(starts[-1], HEADS + 2 * KV_HEADS, SIZE), integers(starts)
    q, k, v = fused.split([HEADS, KV_HEADS, KV_HEADS], 1)
    return (q, k, v, SCALE, starts), attention(q, k, v, cu_seqlens_q=starts, cu_seqlens_k=starts)


def paged(page_size, queries):
    lengths, most = integers([700, 77, 384]), -(-700 // page_size)
    q, cache = random(3, queries, HEADS, SIZE), random(4 * most, 2, page_size, KV_HEADS, SIZE)
    k, v = cache.unbind(1)
    table = torch.randperm(4 * most, device="cuda").int().view(4, most)[1:]
    return (q, k, v, SCALE, lengths, table), attention(q, k, v, seqused_k=lengths, page_table=table)


torch.manual_seed(0)
results = {
    **{f"rmsnorm {rows}": normalised(rows) for rows in (1, 777, 4096)},
    "varlen few": varlen([0, 1, 300, 300, 1333]),
    "varlen many": varlen(list(range(0, 3 * 301, 3))),
    **{
        f"paged {size} {queries}": paged(size, queries) for size in (16, 128) for queries in (1, 50)
    },
}
torch.save(results, sys.argv[1])
