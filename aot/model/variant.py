"""Define a variant: its entry, signature, compile-time values and options."""

from dataclasses import dataclass, field
from typing import Any

from aot.model.spec import Signature, json_fields
from aot.model.structs import Struct

# The values that hold a capture's `pick` and `outputs`. No axis or parameter can have these names.
PICK, OUTPUTS = "capture.pick", "capture.outputs"


@dataclass(frozen=True)
class Import:
    """A Python object: `file.py:name`, relative to the manifest, or `package.module:name`."""

    source: str
    name: str

    @property
    def is_file(self) -> bool:
        return self.source.endswith(".py")

    def __str__(self) -> str:
        return f"{self.source}:{self.name}"

    @classmethod
    def parse(cls, text: str) -> "Import":
        source, _, name = text.rpartition(":")
        return cls(source.strip(), name.strip())


@dataclass(frozen=True)
class Variant:
    """One point of a kernel's matrix on one architecture: all that the manifest decides.

    `values` are the compile-time values by name, as JSON. An object there has one key, which
    says what it stands for: `dtype`, `import`, `float` (not finite), `map` (ordered pairs) or
    `function` (an expression and its `args`). An `expr` kernel's expressions are the value `expr`,
    and `broadcast` says which dimension of the first output each tensor's dimensions run along.
    """

    kernel: str
    arch: str
    kind: str  # how `entry` yields the function to compile: entry, factory, capture or expr
    entry: Import
    signature: Signature
    values: dict[str, Any]
    storage: Struct | None
    env: dict[str, str]
    long_offsets: bool = False  # `offsets: int64`
    options: dict[str, str] = field(default_factory=dict)  # `compiler_options`, by flag

    def to_json(self) -> dict[str, Any]:
        parts = {"entry": str(self.entry), "signature": self.signature.to_json()}
        storage = self.storage and self.storage.to_json()
        return json_fields(self, "long_offsets", "options") | parts | {"storage": storage}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Variant":
        entry, signature = Import.parse(data["entry"]), Signature.from_json(data["signature"])
        storage = data["storage"] and Struct.from_json(data["storage"])
        parts = signature, dict(data["values"]), storage, dict(data["env"])
        optional = data.get("long_offsets", False), dict(data.get("options", {}))
        return cls(data["kernel"], data["arch"], data["kind"], entry, *parts, *optional)
