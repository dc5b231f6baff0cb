"""Run a function when a module has been imported, without importing it."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    """Call `action` with the module `name`: now if it is loaded, or else once it has run.

    An action that is already waiting for the module is not added again.
    """
    if module := sys.modules.get(name):
        action(module)
        return
    if action not in _waiting.setdefault(name, []):
        _waiting[name].append(action)
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _Finder:
    """Let the other finders find a module, and add the waiting actions to its loader."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _waiting:
            return None
        others = sys.meta_path[sys.meta_path.index(self) + 1 :]
        later = [one for one in others if hasattr(one, "find_spec")]
        spec = next(filter(None, (one.find_spec(name, path, target) for one in later)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            # A loader may serve other modules too.
            if module.__name__ == name:
                for action in _waiting.pop(name, ()):
                    action(module)

        spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


_FINDER = _Finder()
