"""A pointer, a tuple, an optional tensor and derived scalars, in a kernel that takes no stream."""

import pytest


@pytest.mark.parametrize("has_bias", [False, True])
def test_a_kernel_with_no_stream_is_captured_in_a_graph(release, torch, has_bias):
    blend = release("arguments")["blend"]
    x = torch.randn(50, 96, device="cuda")[:, 32:64]
    outs = torch.empty(50, 32, device="cuda"), torch.empty(32, 50, device="cuda").T
    keywords = {"bias": torch.randn(32, device="cuda")} if has_bias else {}
    blend(x, outs, **keywords)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # a launch on any other stream would not be replayed
        blend(x, outs, **keywords)
    x.normal_()
    graph.replay()
    expected = x + keywords.get("bias", 0)
    assert torch.equal(outs[0], expected)
    assert torch.equal(outs[1], -expected)
