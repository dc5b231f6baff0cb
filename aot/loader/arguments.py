"""Turn a call with keywords, groups or omitted tensors into the flat list that a library takes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aot.errors import UsageError, suggest
from aot.loader.native import Native
from aot.model.groups import Group, member_name, nest
from aot.model.kernel import Kernel
from aot.model.labels import Label, has_labels


class Parameters:
    """The parameters of a kernel, as its callers see them. `refusal` makes a wrong call's error."""

    def __init__(self, kernel: Kernel, refusal: Callable[[str], Exception]) -> None:
        self._kernel, self._refusal = kernel, refusal
        self._flat, self._optional = kernel.args, set(kernel.optional)
        self._parameters = nest((name, position) for position, name in enumerate(kernel.args))

    @property
    def names(self) -> list[str]:
        return list(self._parameters)

    @property
    def forms(self) -> tuple[Any, ...]:
        """Each parameter, as `flatten` in keywords.h reads it."""

        def form(place: int | Group) -> Any:
            if not isinstance(place, Group):
                return None
            return tuple(place) if place.is_named else None, *map(form, place.values())

        return tuple(map(form, self._parameters.values()))

    def check_keywords(self, library: Native, chosen: Mapping[str, Label]) -> None:
        """Raise `UsageError` unless each variant that may be chosen has the index's names."""
        kernel = self._kernel
        if library.bridge and not library.bridge.takes_keywords:
            raise UsageError(
                f"{kernel.name!r} was linked by a cute-aot that took no keywords. "
                "Pass its arguments by position, or build it again."
            )
        for member in library.description.members:
            names = [arg.name for arg in member.signature.call]
            if names != kernel.args and has_labels(member.labels, chosen):
                raise UsageError(
                    f"one variant of {kernel.name!r} takes {', '.join(kernel.args)}, and another "
                    f"{', '.join(names)}. Pass the arguments by position."
                )

    def flatten(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        """Return a value for each of `Kernel.args`. Raises what `refusal` makes."""
        names = self._parameters
        if len(args) > len(names):
            counts = f"{len(args)} arguments, and the kernel takes {len(names)}"
            raise self._refusal(f"the call has {counts}: {', '.join(names)}")
        given = dict(zip(names, args, strict=False))
        for name, value in keywords.items():
            if name not in names:
                raise self._refusal(f"the kernel has no argument {name!r}. {suggest(name, names)}")
            if name in given:
                raise self._refusal(f"the call gives {name} both by position and by name")
            given[name] = value
        flat: list[Any] = [None] * len(self._flat)
        for name, place in names.items():
            self._put(given.get(name), name, place, flat)
        return flat

    def _put(self, value: Any, name: str, place: int | Group, flat: list[Any]) -> None:
        if isinstance(place, Group):
            members = {} if value is None else self._members(value, name, place)
            for key, inner in place.items():
                self._put(members.get(key), member_name(name, key), inner, flat)
        elif value is None and name not in self._optional:
            raise self._refusal(f"the call lacks {name}. It takes: {', '.join(self._flat)}")
        else:
            flat[place] = value

    def _members(self, value: Any, name: str, group: Group) -> Mapping[Any, Any]:
        fields = getattr(value, "_fields", None) or getattr(value, "__dataclass_fields__", None)
        if group.is_named and (fields or isinstance(value, dict)):
            members = {key: getattr(value, key) for key in fields} if fields else value
            for key, member in members.items():
                if key not in group and member is not None:
                    hint = suggest(str(key), map(str, group))
                    raise self._refusal(f"the kernel takes no member {key!r} in {name}. {hint}")
            return members
        if not isinstance(value, tuple | list):
            needed = f"a tuple of {len(group)}"
            raise self._refusal(
                f"{name} is a {type(value).__name__}, and the kernel needs {needed}"
            )
        if len(value) > len(group):
            raise self._refusal(
                f"{name} has {len(value)} members, and the kernel takes {len(group)}"
            )
        return dict(zip(group, value, strict=False))
