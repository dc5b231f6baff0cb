"""Decode and parse a YAML file into nodes, within limits on its size and depth."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import yaml

from aot.manifest.nodes import Invalid, Node, Problems

MAX_BYTES = 2 * 1024 * 1024
MAX_DEPTH = 32
MAX_NODES = 500_000  # with aliases expanded

_TOO_DEEP = f"nesting is over the limit of {MAX_DEPTH} levels. Flatten it."
_COMMON_MISTAKES = {
    "\t": "Indent with spaces, not tabs.",
    "\xa0": "Replace the no-break space on or above this line with an ordinary one.",
    "```": "Remove the Markdown fence.",
    "${": "Inside braces or brackets, put text with ${...} in quotes.",
}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null")),
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **{f"{sign}.inf": float(f"{sign}inf") for sign in ("", "+", "-")},
    ".nan": float("nan"),
}
_INTEGER = re.compile(r"[-+]?([0-9](_?[0-9]){0,60}|0x[0-9a-f]{1,32}|0o[0-7]{1,43}|0b[01]{1,128})")
_FLOAT = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def decode(data: bytes) -> str:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and 0 in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise Invalid(line, "", "this is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None


def parse(data: bytes, problems: Problems) -> Node:
    if len(data) > MAX_BYTES:
        raise Invalid(1, "", f"the file is over the limit of {MAX_BYTES} bytes. Split it.")
    text = decode(data)
    try:
        return _Composer(yaml.parse(text, _LOADER), problems).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise Invalid(line, "", "a control character is not allowed here. Remove it.") from None


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> Invalid:
    line = error.problem_mark.line if error.problem_mark else 0
    # libyaml looks ahead, and can meet its own limit before the composer meets ours.
    if "nesting depth" in (error.problem or ""):
        return Invalid(line + 1, "", _TOO_DEEP)
    message = f"this is not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line != line:
        message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    nearby = "".join(text.splitlines()[max(line - 1, 0) : line + 1])
    fixes = (fix for trap, fix in _COMMON_MISTAKES.items() if trap in nearby)
    fix = next(fixes, "Check its indents, brackets and quotes.")
    return Invalid(line + 1, "", f"{message}. {fix}")


def weight(text: str) -> int:
    """How many values a scalar counts as, so that the limit also bounds the expanded text."""
    return 1 + len(text) // 16


def _scalar(text: str) -> Any:
    """YAML 1.2's numbers, as PyYAML's own rules read `1e-6` as text and `010` as eight."""
    word = text.lower()
    if word in _WORDS:
        return _WORDS[word]
    if _INTEGER.fullmatch(word):
        return int(word, 0 if word.lstrip("+-")[1:2].isalpha() else 10)
    return float(word) if _FLOAT.fullmatch(word) else text


class _Composer:
    """Builds nodes from parser events, and checks each limit before it does the work."""

    def __init__(self, events: Iterator[Any], problems: Problems) -> None:
        self.events, self.problems = events, problems
        self.anchors: dict[str, tuple[Node, int, int]] = {}
        self.count = self.deepest = 0

    def document(self) -> Node:
        found = [
            self.node(next(self.events), "", 1)
            for event in self.events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
        found = [node for node in found if node.value is not None]
        if len(found) > 1:
            raise Invalid(found[1].line, "", "a second document. Give each kernel its own file.")
        if not found:
            raise Invalid(1, "", "the file is empty. `aot init` writes a manifest to start from.")
        return found[0]

    def grow(self, line: int, count: int, depth: int) -> None:
        self.count += count
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise Invalid(line, "", _TOO_DEEP)
        if self.count > MAX_NODES:
            message = f"over the limit of {MAX_NODES} values, with aliases expanded. Split it."
            raise Invalid(line, "", message)

    def node(self, event: Any, field: str, depth: int) -> Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise Invalid(line, field, f"no anchor &{event.anchor} ends above here. Add one.")
            node, count, height = self.anchors[event.anchor]
            self.grow(line, count, depth + height)
            return node
        if event.tag not in (None, "!", "tag:yaml.org,2002:str"):
            raise Invalid(line, field, "YAML tags are not supported. Write the plain value.")
        count, outer = self.count, self.deepest
        self.deepest = 0
        self.grow(line, weight(getattr(event, "value", "")), depth)
        if isinstance(event, yaml.ScalarEvent):
            node = Node(_scalar(event.value) if event.implicit[0] else event.value, line)
            node = replace(node, text=event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node([self.node(item, field, depth + 1) for item in self.members()], line)
        else:
            node = Node(self.mapping(field, depth + 1), line)
        if event.anchor:
            self.anchors[event.anchor] = node, self.count - count, self.deepest - depth
        self.deepest = max(self.deepest, outer)
        return node

    def members(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, field: str, depth: int) -> dict[str, Node]:
        result: dict[str, Node] = {}
        lines: dict[str, int] = {}
        for event in self.members():
            key = self.node(event, field, depth)
            if not key.is_scalar:
                raise key.wrong(field, "a plain word as a key")
            place = f"{field}.{key.text}" if field else key.text
            value = self.node(next(self.events), place, depth)
            if key.text == "<<":
                for merged in value.items():
                    for name, item in merged.mapping(place, "a mapping to merge").items():
                        result.setdefault(name, item)
            elif key.text in lines:
                message = f"repeated key: it is also on line {lines[key.text]}. Keep one."
                self.problems.add(key.line, place, message)
            else:
                lines[key.text] = key.line
                result[key.text] = replace(value, key=key)
        return result
