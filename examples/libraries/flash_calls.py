"""Adapters that call FlashAttention, so that a capture can record its forward kernel."""

import torch
from flash_attn.cute import flash_attn_func, flash_attn_varlen_func
from torch._subclasses.fake_tensor import FakeTensorMode

# The library also chooses its kernel from these sizes, so keep them typical of real calls.
BATCH, LENGTH, KV_HEADS = 2, 2048, 8


def attention(dtype, head_size, ratio, causal, score_mod=None):
    dtype = getattr(torch, dtype.__name__.lower())
    # FlashAttention rejects CPU tensors unless they are fake.
    with FakeTensorMode():
        q = torch.empty(BATCH, LENGTH, KV_HEADS * ratio, head_size, dtype=dtype)
        k = torch.empty(BATCH, LENGTH, KV_HEADS, head_size, dtype=dtype)
        flash_attn_func(q, k, torch.empty_like(k), causal=causal, score_mod=score_mod)


def varlen(dtype, head_size, ratio):
    dtype = getattr(torch, dtype.__name__.lower())
    with FakeTensorMode():
        q = torch.empty(BATCH * LENGTH, KV_HEADS * ratio, head_size, dtype=dtype)
        k = torch.empty(BATCH * LENGTH, KV_HEADS, head_size, dtype=dtype)
        starts = torch.empty(BATCH + 1, dtype=torch.int32)
        flash_attn_varlen_func(q, k, k, cu_seqlens_q=starts, cu_seqlens_k=starts, causal=True)


def paged(dtype, head_size, ratio, page_size):
    dtype, pages = getattr(torch, dtype.__name__.lower()), LENGTH // page_size
    with FakeTensorMode():
        q = torch.empty(BATCH, LENGTH, KV_HEADS * ratio, head_size, dtype=dtype)
        k = torch.empty(BATCH * pages, page_size, KV_HEADS, head_size, dtype=dtype)
        lengths = torch.empty(BATCH, dtype=torch.int32)
        table = torch.empty(BATCH, pages, dtype=torch.int32)
        flash_attn_varlen_func(q, k, k, seqused_k=lengths, page_table=table, causal=True)
