"""Let a plain eager call of an operator go round torch's dispatcher, which would only pass it on.

The way through the dispatcher and back into Python costs more than the launch.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.autograd import forward_ad

from aot.errors import NoVariantError
from aot.loader.interface import Parameter
from aot.loader.torch_tensors import hide_from_dynamo

# It is written out for each operator, because loops over `*args` would cost half of the gain.
_SOURCE = """
def call(*args, **named):
    if named or len(args) != {count}:
        return dispatch(*args, **named)
    {names}, = args
    if (
        {tests}
        or thread_keys().raw_repr() not in plain_keys
        or has_function_mode() or is_profiled() or is_autocast() or forward_ad._current_level >= 0
    ):
        return dispatch(*args)
    {body}
"""
_LAUNCH = """output = empty_like({twin})
    try:
        launch({every})
    except NoVariantError:
        explain(*args)
        raise
    return output"""
# An argument that torch would convert, record or hand to a subclass.
_TESTS = {
    "input": "type({0}) not in plain or ({0}.requires_grad and is_grad_enabled()) "
    "or {0}.is_neg() or not ({0}.is_cuda or {0}.is_cpu)",
    "float": "type({0}) is not float",
    "int": "type({0}) is not int",
    "bool": "type({0}) is not bool",
}
_INFERENCE_KEYS = torch._C.DispatchKeySet(torch._C.DispatchKey.BackendSelect)
_USUAL_KEYS = _INFERENCE_KEYS | torch._C.DispatchKeySet(torch._C.DispatchKey.ADInplaceOrView)
_NAMES = {
    "plain": (torch.Tensor, torch.nn.Parameter),
    "has_function_mode": torch._C._is_torch_function_mode_enabled,
    # Every dispatch mode, tracer and transform adds a key to these.
    "thread_keys": torch._C._dispatch_tls_local_include_set,
    "plain_keys": {keys.raw_repr() for keys in (_INFERENCE_KEYS, _USUAL_KEYS)},
    "is_profiled": torch._C._autograd._profiler_enabled,
    "is_autocast": torch._C._is_any_autocast_enabled,
    "is_grad_enabled": torch.is_grad_enabled,
    "forward_ad": forward_ad,
    "empty_like": torch.empty_like,
    "NoVariantError": NoVariantError,
}


class AllocatingLike(NamedTuple):
    """A kernel whose only output is allocated like one of its inputs."""

    twin: int  # that input's position
    position: int  # the output's
    launch: Callable[..., None]
    explain: Callable[..., Any]  # raises if it finds a clearer cause of a miss


def add_shortcut(
    op: Any,
    parameters: Sequence[Parameter],
    run: Callable[..., Any],
    like: AllocatingLike | None,
) -> None:
    """Make `op` do the work of `run` itself, unless any layer of torch has a part in the call."""
    names = [f"a{position}" for position in range(len(parameters))]
    tests = (_TESTS[one.kind].format(name) for one, name in zip(parameters, names, strict=True))
    scope: dict[str, Any] = {**_NAMES, "dispatch": op._op, "run": run}
    body = "return run(*args)"
    if like:
        every = [*names[: like.position], "output", *names[like.position :]]
        body = _LAUNCH.format(twin=names[like.twin], every=", ".join(every))
        scope |= {"launch": like.launch, "explain": like.explain}
    parts = {"count": len(names), "names": ", ".join(names), "tests": " or ".join(tests)}
    exec(_SOURCE.format(**parts, body=body), scope)
    hide_from_dynamo(scope["call"])
    op._op = scope["call"]
