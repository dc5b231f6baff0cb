"""Each version of the stored entries, which every later release must read."""

import pytest
from projects import ROOT

from aot.errors import CompatibilityError
from aot.formats import checksummed, entries
from aot.formats.artifact import Artifact

FILES = {"symbol": b"cutlass_fill", "extra_arguments": b"", "object": b"<object>"}
CODE = Artifact({**FILES, "module": b"<module>", "cubin": b"<cubin>"}, 1.5)
HISTORY = [entries.Compile("2" * 64, {"attribute value": "2"})]
CODE_KEY, HISTORY_KEY = entries.code_key("0" * 64), entries.history_key("0" * 64)


def stored(version, key):
    return (ROOT / "tests" / "formats" / f"jit-{version}" / key).read_bytes()


@pytest.mark.parametrize("version", [1, 2])
def test_an_entry_is_read_as_it_was(version):
    assert entries.decode_code(CODE_KEY, stored(version, CODE_KEY)) == CODE
    assert entries.decode_history(HISTORY_KEY, stored(version, HISTORY_KEY)) == HISTORY


def test_an_entry_is_written_in_the_newest_version_with_its_compiler():
    assert entries.encode_code(CODE_KEY, "cute", CODE) == stored(2, CODE_KEY)
    assert entries.encode_history(HISTORY_KEY, HISTORY) == stored(2, HISTORY_KEY)
    assert checksummed.decode(CODE_KEY, stored(2, CODE_KEY)).header["compiler"] == "cute"


def test_a_later_version_is_not_guessed_at():
    with pytest.raises(CompatibilityError):
        entries.decode_code(CODE_KEY, checksummed.encode(CODE_KEY, {"version": 3}))
