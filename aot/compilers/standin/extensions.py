"""Answer for the operators of torch's C++ extensions, which would launch on host memory."""

from typing import Any

from aot.compilers.standin.device import StandIn

_BACK_ENDS = "CUDA", "CPU", "CompositeExplicitAutograd", "CompositeImplicitAutograd", ""


def is_native(torch: Any, operator: Any) -> bool:
    """Return whether an operator has no body in Python, where compiles could be."""
    path = operator.name().replace("::", "/")
    return not any(f"{path}/{key}" in torch.library._impls for key in _BACK_ENDS)


def view_over(storage: Any, like: Any) -> Any:
    layout = like.storage_offset(), like.shape, like.stride()
    return like.detach().new_empty(0).set_(storage, *layout)


def result(device: StandIn, torch: Any, operator: Any, args: Any, keywords: Any) -> Any:
    """Return zeros in the shapes that the operator would give."""
    schema, name, tree = operator._schema, operator.name(), torch.utils._pytree
    if not schema.returns:
        return None
    if operator.has_kernel_for_dispatch_key(torch._C.DispatchKey.Meta):
        given = tree.tree_map_only(torch.Tensor, lambda one: one.to("meta"), (args, keywords))
        return tree.tree_map_only(
            torch.Tensor,
            lambda one: torch.zeros_like(one, device="cpu"),
            operator(*given[0], **given[1]),
        )
    if [str(one.type) for one in (*schema.arguments, *schema.returns)] == ["Tensor"] * 2:
        device.note(name, f"assumed that the C++ operator {name} gives a view of its argument.")
        # A storage of its own, over the same memory, can be on the device while this one is not.
        return view_over(args[0].untyped_storage()[:], args[0])
    return device.refuse(
        f"the result of the C++ operator {name}",
        "Give its shapes with `torch.library.register_fake`, choose a setting of the program that "
        "avoids it, or use a real GPU.",
    )
