"""Record what a trace depends on besides its arguments, or find why that cannot be known.

When a function of a package first starts, all that its bytecode names is fingerprinted, before
the function can change it. Code can reach the world outside only through such a name, so a
trace whose names all have fingerprints depends on nothing else.
"""

import contextlib
import gc
import importlib
import importlib.util
import os
import sys
import threading
import types
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from aot.compiler.driver.dsl.hooks import names as dsl
from aot.jit import bytecode, inputs, monitor, purity
from aot.jit.entries import Input
from aot.jit.log import logger
from aot.jit.origins import Origin, of_module
from aot.jit.reflection import PLAIN, attributes, calls_of
from aot.jit.values import Fingerprinter

_IMPORT = vars(importlib)["_bootstrap"]._find_and_load.__code__
_READ_VARIABLE = os._Environ.__getitem__.__code__
_LIST_VARIABLES = os._Environ.__iter__.__code__


class Recorder:
    def __init__(self, values: Fingerprinter, *, may_query_device: bool = False) -> None:
        self.inputs: dict[Input, str] = {}
        self._values, self._reader = values, inputs.Reader(values)
        self._may_query_device = may_query_device
        self._triggered: set[object] = set()
        self._waiting: dict[object, list[int]] = defaultdict(list)
        self._sorted = 0  # how many of the fingerprinter's parts have been looked at
        self._ran: list[tuple[object, types.CodeType]] = []
        self._imports: list[tuple[str, tuple[str, ...]]] = []  # named, and not loaded yet
        self._attempted: set[str] = set()
        self._dsl_modules: set[str] = set()
        self._outermost: types.FrameType | None = None
        self._collecting_in: int | None = None  # the thread that the garbage collector runs in

    def record(self, trace: Callable[[], None]) -> None:
        """Run `trace`. Afterwards `inputs` is complete, unless the fingerprinter has obstacles."""
        with contextlib.ExitStack() as stack:
            gc.callbacks.append(self._note_collection)
            stack.callback(gc.callbacks.remove, self._note_collection)
            try:
                self._stop = stack.enter_context(monitor.listening(self._listen))
                self._outermost = sys._getframe()
            except monitor.Unavailable:
                self._refuse("a profiler is running")
            try:
                trace()
            finally:
                self._outermost = None

    def finish(self, kernel_object: object) -> list[str]:
        """Check the recording, and return the attributes that the trace set on the object."""
        self._add_loaded_imports()
        for module, names in self._imports:
            if {module, *(f"{module}.{name}" for name in names)} & self._attempted:
                self._refuse(f"the trace failed to import from {module}")
            elif module in sys.modules:
                self._add_global(module, names)  # It is absent, and must stay so.
        for module in sorted(self._dsl_modules):
            self._add(Input("dsl", module, ""))
        self._check_all_code_was_reached()
        if type(os.environ) is not os._Environ:
            self._refuse("os.environ has been replaced, so its reads cannot be seen")
        written = []
        for label, value, read, before in self._values.snapshots:
            changed = _changed(before, read(value))
            if value is kernel_object and read is attributes and hasattr(value, "__dict__"):
                written += changed
            elif changed and read is calls_of:
                self._refuse(f"the trace called the memoised {changed[0]}")
            elif changed:
                self._refuse(f"the trace changed {label}")
        return written

    def assume_ran(self, function: types.FunctionType, follow: Origin) -> None:
        """Add what `function` could read, and so on for the functions of origin `follow`."""
        parts, pending = self._values.parts, [function]
        # Of an installed package, only what this function leads to is followed.
        known = 0 if follow is Origin.USER else len(parts)
        while pending:
            function = pending.pop()
            for code in bytecode.nested_in(function.__code__):
                self._add_code(code, function.__globals__)
                if {"environ", "getenv"} & set(code.co_names):
                    for name in code.co_consts:
                        if type(name) is str and name.isidentifier() and name.isupper():
                            self._add(Input("environment", "", name))
            new, known = [part.value for part in parts[known:]], len(parts)
            pending += [
                one
                for one in new
                if type(one) is types.FunctionType
                and of_module(one.__globals__.get("__name__")) is follow
            ]

    def _listen(self, frame: types.FrameType) -> bool:
        if self._outermost is None:
            return True
        try:
            again = self._started(frame)
        except Exception as error:  # It would be raised inside the traced function.
            logger.debug("cannot record a trace", exc_info=True)
            again = self._refuse(f"recording failed with {error!r}")
        if self._values.obstacles:
            self._stop()
        return again

    def _started(self, frame: types.FrameType) -> bool:
        code, module = frame.f_code, frame.f_globals.get("__name__")
        special = code is _IMPORT or code is _READ_VARIABLE or code is _LIST_VARIABLES
        origin = of_module(module)
        if origin is Origin.EXTERNAL and not special:
            return False
        if origin is Origin.DSL and module in self._dsl_modules:
            return False
        if self._is_incidental(frame):
            return True
        if code is _IMPORT:
            self._attempted.add(frame.f_locals["name"])
        elif code is _READ_VARIABLE:
            self._add(Input("environment", "", frame.f_locals["key"]))
        elif code is _LIST_VARIABLES:
            self._refuse("the trace read the whole environment")
        elif origin is Origin.DSL:
            self._use_dsl(module or "")
        elif origin is Origin.USER:
            name = f"{module}.{code.co_name}"
            self._refuse(f"the trace ran {name}, which is not in an installed package")
        elif code.co_name != "<module>":  # That one only defines a function that the DSL rewrote.
            self._ran.append((module, code))
            self._add_loaded_imports()
            self._add_code(code, frame.f_globals)
        return special

    def _note_collection(self, phase: str, info: object) -> None:
        self._collecting_in = threading.get_ident() if phase == "start" else None

    def _is_incidental(self, frame: types.FrameType) -> bool:
        """Whether an import or the garbage collector made this call, and not the trace itself.

        What an import does shows in the values that it leaves behind.
        """
        if self._collecting_in == threading.get_ident():
            return True  # a finalizer, such as that of a connection to the store
        callbacks = [id(getattr(one, "__code__", None)) for one in gc.callbacks]
        caller: types.FrameType | None = frame
        while caller is not None and caller is not self._outermost:
            if id(caller.f_code) in callbacks or (caller.f_code is _IMPORT and caller is not frame):
                return True
            caller = caller.f_back
        return False

    def _use_dsl(self, module: str) -> None:
        if module in dsl.DEVICE_MODULES and not self._may_query_device:
            self._refuse(f"the trace asked the device, through {module}")
        while module.startswith("cutlass") and module in sys.modules:
            self._dsl_modules.add(module)
            module = module.rpartition(".")[0]

    def _add_code(self, code: types.CodeType, namespace: dict[str, Any]) -> None:
        module, names = namespace.get("__name__", ""), bytecode.names_in(code)
        where = f"{module}.{code.co_name}"
        if getattr(sys.modules.get(module), "__dict__", None) is not namespace:
            self._refuse(f"{where} has globals that are no module's")
            return
        mentioned = [*code.co_names, *(one for one in code.co_consts if type(one) is str)]
        if reflective := purity.REFLECTIVE_ATTRIBUTES.intersection(mentioned):
            self._refuse(f"{where} uses {min(reflective)}")
        if code.co_filename == namespace.get("__file__"):
            self._add(inputs.source_of(module))
        elif code.co_filename != "<string>":  # Dataclasses generate their methods under this name.
            self._refuse(f"the source of {where} is not its module's file")
        self._trigger([*_triggers_of(module, code), *mentioned])
        for chain in names.globals:
            self._add_global(module, chain)
        for imported, members in names.imports:
            absolute = importlib.util.resolve_name(imported, namespace.get("__package__"))
            self._imports.append((absolute, members))
        self._add_loaded_imports()
        self._trigger([])

    def _add_global(self, module: str, chain: tuple[str, ...]) -> None:
        owner, length = inputs.resolve(module, chain)
        self._add(Input("global", module, ".".join(chain[:length])))
        value: Any = vars(sys.modules[owner]).get(chain[length - 1])
        for name in [*chain[length:], ""]:
            if not inputs.is_loaded_module(value) or of_module(value.__name__) is not Origin.DSL:
                break
            owner, value = value.__name__, vars(value).get(name)
            self._use_dsl(owner)
            # A DSL module's digest covers its functions, classes and public constants.
            is_data = value is not None and not callable(value)
            if name and not inputs.is_loaded_module(value) and (is_data or name[0] == "_"):
                self._add(Input("global", owner, name))

    def _add_loaded_imports(self) -> None:
        pending, self._imports = self._imports, []
        for module, names in pending:
            loaded = sys.modules.get(module)
            if loaded is None:
                self._imports.append((module, names))
            elif of_module(module) is Origin.DSL:
                self._use_dsl(module)
            elif not names and not purity.is_pure_module(module):
                self._refuse(f"a traced function imports the module {module}")
            else:
                for name in names:
                    if name in vars(loaded):
                        self._add_global(module, (name,))
                    else:
                        self._imports.append((module, (name,)))

    def _trigger(self, triggers: list[object]) -> None:
        """Add the parts that wait for `triggers`, and the new parts whose trigger has come."""
        self._triggered.update(triggers)
        due = [place for one in triggers for place in self._waiting.pop(one, ())]
        parts = self._values.parts
        while due or self._sorted < len(parts):
            if due:
                place = due.pop(0)
                self._add(Input("part", str(place), parts[place].name))
            else:
                trigger = parts[self._sorted].trigger
                (due if trigger in self._triggered else self._waiting[trigger]).append(self._sorted)
                self._sorted += 1

    def _check_all_code_was_reached(self) -> None:
        """A function that ran and that no fingerprint holds was found in some hidden way."""
        self._trigger([])
        reached = {part.trigger for part in self._values.parts}
        nested: set[int] = set()
        for module, code in self._ran:
            generated = code.co_filename == "<string>" and code.co_name == "__create_fn__"
            if reached.intersection(_triggers_of(module, code)) or id(code) in nested or generated:
                nested.update(map(id, bytecode.nested_in(code)))
            else:
                name = os.path.basename(code.co_filename)
                self._refuse(f"the trace ran {code.co_name} of {name}, which nothing names")

    def _add(self, what: Input) -> None:
        if what not in self.inputs:
            self.inputs[what] = self._reader.read(what)

    def _refuse(self, reason: str) -> bool:
        self._values.obstacles.append(reason)
        return False


def _triggers_of(module: object, code: types.CodeType) -> list[tuple[object, ...]]:
    return [(module, code.co_name, code.co_firstlineno), (module, code.co_name, None)]


def _changed(before: Any, after: Any) -> list[Any]:
    absent = object()
    keys = dict.fromkeys([*before, *after])
    return [key for key in keys if not _same(before.get(key, absent), after.get(key, absent))]


def _same(one: object, other: object) -> bool:
    are_plain = type(one) in PLAIN and type(other) in PLAIN
    return one is other or (are_plain and repr(one) == repr(other))
