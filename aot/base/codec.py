"""Turn dataclasses and named tuples into JSON values and back, and check the types on the way in.

The loader uses this, so it imports neither `dataclasses` nor a library.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from aot.errors import CompatibilityError, IntegrityError, UsageError

T = TypeVar("T")

# What reading JSON of the wrong shape raises.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError)
_SCALARS = frozenset((str, int, float, bool, type(None)))


def to_json(value: Any) -> Any:
    if type(value) in _SCALARS:
        return value
    if hasattr(value, "_asdict"):
        value = value._asdict()
    elif hasattr(value, "__dataclass_fields__"):
        value = {name: getattr(value, name) for name in value.__dataclass_fields__}
    if isinstance(value, Mapping):
        return {name: to_json(item) for name, item in value.items()}
    return list(map(to_json, value))


def from_json(kind: type[T], data: Any) -> T:
    """Return `data` as a `kind`. Raises one of `MALFORMED` if it has another shape.

    >>> from_json(dict[str, tuple[int, ...]], {"tile": [64, 128]})
    {'tile': (64, 128)}
    """
    value: T = _decoder(kind)(data)  # type: ignore[arg-type]
    return value


@contextmanager
def decoding(what: str, advice: str = "") -> Iterator[None]:
    """Raise `IntegrityError` for data that turns out to be malformed inside the block."""
    try:
        yield
    except MALFORMED as error:
        cause = f"{type(error).__name__}: {error}"
        raise IntegrityError(f"{what} is malformed ({cause}). {advice}".strip()) from None


def parse_switch(value: object, source: str) -> bool:
    if str(value).lower() not in ("0", "1", "false", "true"):
        raise UsageError(f"{source} is {value!r}. Write 1 or 0.")
    return str(value).lower() in ("1", "true")


def check_format(found: int, known: int, what: str) -> None:
    if found > known:
        raise CompatibilityError(
            f"{what} has format {found}, and this cute-aot reads up to format {known}. "
            "Upgrade cute-aot."
        )


@functools.cache
def _decoder(kind: Any) -> Callable[[Any], Any]:
    origin, args = get_origin(kind), get_args(kind)
    if kind is Any:
        return lambda data: data
    if origin is Literal:
        return lambda data: args[args.index(data)]
    if origin in (Union, UnionType):
        return functools.partial(_first_that_fits, list(map(_decoder, args)))
    if origin in (dict, Mapping):
        item = _decoder(args[1])
        return lambda data: {name: item(one) for name, one in data.items()}
    if origin is tuple and ... not in args:
        items = list(map(_decoder, args))
        return lambda data: tuple(
            f(one) for f, one in zip(items, _checked(list, data), strict=True)
        )
    if origin in (list, tuple, Sequence):
        item, collect = _decoder(args[0]), list if origin is list else tuple
        return lambda data: collect(map(item, _checked(list, data)))
    if kind in _SCALARS:
        return functools.partial(_checked, kind)
    # These are looked up late, as a class may hold itself.
    fields = {k: v for one in kind.__mro__ for k, v in getattr(one, "__annotations__", {}).items()}
    return lambda data: kind(**{name: _decoder(fields[name])(one) for name, one in data.items()})


def _checked(kind: type, data: Any) -> Any:
    if type(data) is kind or (kind, type(data)) in ((float, int), (list, tuple)):
        return data
    raise TypeError(f"expected {kind.__name__}, and found {type(data).__name__}")


def _first_that_fits(decoders: list[Callable[[Any], Any]], data: Any) -> Any:
    for decode in decoders[:-1]:
        try:
            return decode(data)
        except MALFORMED:
            continue
    return decoders[-1](data)
