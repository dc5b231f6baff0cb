"""The element types: their names, spellings and DLPack codes."""

from typing import Any, NamedTuple

INT, UINT, FLOAT, BFLOAT, BOOL = 0, 1, 2, 4, 6


class DType(NamedTuple):
    name: str
    code: int  # DLPack's
    bits: int
    dsl: str  # the attribute of `cutlass`
    lanes: int = 1

    @property
    def size(self) -> int:
        return self.bits * self.lanes // 8

    @property
    def is_integer(self) -> bool:
        return self.code in (INT, UINT, BOOL)

    @property
    def is_scalar(self) -> bool:
        """Whether a kernel can take one by value."""
        return self.code in (INT, UINT, FLOAT, BFLOAT, BOOL)

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and greatest value of an integer that a call can carry."""
        if self.code == BOOL:
            return 0, 1
        if self.code == UINT:
            return 0, 2**self.bits - 1
        return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("float16", FLOAT, 16, "Float16"),
        DType("bfloat16", BFLOAT, 16, "BFloat16"),
        DType("float32", FLOAT, 32, "Float32"),
        DType("float64", FLOAT, 64, "Float64"),
        *(DType(f"int{bits}", INT, bits, f"Int{bits}") for bits in (8, 16, 32, 64)),
        *(DType(f"uint{bits}", UINT, bits, f"Uint{bits}") for bits in (8, 16, 32, 64)),
        DType("bool", BOOL, 8, "Boolean"),
        DType("float8_e4m3fn", 10, 8, "Float8E4M3FN"),
        DType("float8_e5m2", 12, 8, "Float8E5M2"),
        DType("float8_e8m0fnu", 14, 8, "Float8E8M0FNU"),
        DType("float4_e2m1fnx2", 17, 4, "Float4E2M1FNx2", lanes=2),
    )
}

_SPELLINGS = {
    **{name.replace("_", ""): name for name in DTYPES},
    **{f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("e4m3", "e4m3fn", "fp8e4m3", "fp8e4m3fn"), "float8_e4m3fn"),
    **dict.fromkeys(("e5m2", "fp8e5m2"), "float8_e5m2"),
    "bf16": "bfloat16",
}
# Ordinary words too (`mode: half`), so they name a dtype only where one is expected.
_WORDS = {"half": "float16", "float": "float32", "double": "float64", "boolean": "bool"}
_MODULES = ("torch", "cutlass", "cute", "numpy", "np", "cupy", "jnp", "mldtypes")


def find_dtype(text: str, *, expected: bool = True) -> str | None:
    """The canonical name for a spelling such as `bf16` or `torch.bfloat16`, if it is one."""
    module, _, word = text.strip().lower().replace("_", "").rpartition(".")
    if module and module not in _MODULES:
        return None
    return _SPELLINGS.get(word) or (_WORDS.get(word) if expected or module else None)


class Table(dict[Any, Any]):
    """A manifest's mapping. A dtype, as a type or in any spelling, finds the key that names it."""

    __slots__ = ()

    @classmethod
    def of(cls, items: dict[Any, Any]) -> dict[Any, Any]:
        """A mapping in which no key names a dtype stays a plain dict."""
        return cls(items) if any(find_dtype(str(key)) for key in items) else items

    def _key(self, key: Any) -> Any:
        dtype = find_dtype(getattr(key, "__name__", str(key)), expected=not isinstance(key, str))
        if not dtype or (isinstance(key, str) and super().__contains__(key)):
            return key
        found = [own for own in self if isinstance(own, str) and find_dtype(own) == dtype]
        if found[1:]:
            raise ValueError(f"the keys {' and '.join(found)} both name {dtype}. Keep one.")
        return found[0] if found else key

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self._key(key))

    def __contains__(self, key: Any) -> bool:
        return super().__contains__(self._key(key))

    def get(self, key: Any, default: Any = None) -> Any:
        return super().get(self._key(key), default)
