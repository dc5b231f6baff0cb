"""Noticing a change in a namespace, which reads a part of CPython that differs by version."""

import types

import pytest

from aot.jit.changes import Watch

CHANGES = ["owner.value = 2", "owner.value = True", "owner.other = 1", "del owner.value"]


def owners():
    class Kind:
        value = 1

    module, instance = types.ModuleType("module"), Kind()
    module.value = instance.value = 1
    return module, Kind, instance


@pytest.mark.parametrize("change", CHANGES)
def test_every_change_is_noticed_and_a_read_is_none(change):
    scope = {}
    exec(f"def change(owner): {change}", scope)
    # Python specialises an instruction that has run often, and then takes other paths.
    for place in [0] * 100 + [1] * 100 + [2] * 100:
        owner, watch = owners()[place], Watch()
        watch.add_namespace(owner)
        assert owner.value == 1 and not watch.has_changed()
        scope["change"](owner)
        assert watch.has_changed()


def test_a_container_that_changes_is_noticed():
    for change in (lambda items: items.append(3), lambda items: items.reverse()):
        items, watch = [1, 2], Watch()
        watch.add_container(items)
        assert not watch.has_changed()
        change(items)
        assert watch.has_changed()
