"""The seven component registries. Built-in components and plugins register in the same way."""

import inspect
import pkgutil
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from importlib import import_module
from importlib.metadata import entry_points
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

from mmengine.registry import Registry

from udctoolbox.core.console import note
from udctoolbox.core.host import keeping_environment
from udctoolbox.errors import InputError, unknown

PLUGIN_GROUP = "udctoolbox.plugins"
_SCALARS: dict[Any, type] = {int: Integral, float: Real, bool: bool, str: str, NoneType: NoneType}


def check_arguments(target: Callable[..., Any], arguments: Mapping[str, Any], where: str) -> None:
    """Refuse arguments that ``target`` does not take or that have the wrong type, and missing ones."""
    signature = inspect.signature(target.__init__ if isinstance(target, type) else target)  # type: ignore[misc]
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name != "self"]
    named = [p for p in parameters if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)]
    if not any(p.kind is p.VAR_KEYWORD for p in parameters):
        for key in arguments:
            if key not in (names := [p.name for p in named]):
                raise unknown(f"{where} key", key, names)
    for parameter in named:
        if parameter.name in arguments and not _fits(value := arguments[parameter.name], parameter.annotation):
            wanted = inspect.formatannotation(parameter.annotation)
            raise InputError(f"{parameter.name!r} of {where} must be {wanted}, not {value!r}.")
    if missing := [p.name for p in named if p.default is p.empty and p.name not in arguments]:
        raise InputError(f"{where} needs the argument {', '.join(map(repr, missing))}.")


def _fits(value: Any, annotation: Any) -> bool:
    """Whether a config value suits a scalar annotation or a sequence of them. Other annotations take anything."""
    origin, options = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return any(_fits(value, option) for option in options)
    if origin is Literal:
        return value in options
    if origin in (list, tuple, Sequence):
        if not isinstance(value, list | tuple):
            return False
        if origin is tuple and Ellipsis not in options:
            return len(value) == len(options) and all(map(_fits, value, options))
        return all(_fits(item, options[0]) for item in value)
    if origin in (dict, Mapping):
        return isinstance(value, Mapping)
    return isinstance(value, _SCALARS.get(annotation, object))


class ComponentRegistry(Registry):
    """An mmengine registry that builds registered names only and checks their arguments.

    mmengine's own look-up imports any dotted name, which would let a model file run code.
    """

    def __init__(self, kind: str, *packages: str) -> None:
        super().__init__(kind, scope="udctoolbox")
        self.packages = packages

    def names(self) -> list[str]:
        """Every registered name, built-in or from a plugin."""
        _import_modules(self.packages)
        load_plugins()
        return sorted(self.module_dict)

    def get(self, key: str) -> Any:
        """The class registered as ``key``."""
        if key not in (names := self.names()):
            remedy = "If it is your own, name its code with --plugin FILE_OR_MODULE, or in Python import that first."
            raise InputError(f"{unknown(self.name, key, names)} {remedy}")
        return self.module_dict[key]

    def name_of(self, kind: type) -> str | None:
        """What a class is registered as. One that a notebook's cell has since defined again keeps its name."""
        names = [name for name, known in self.module_dict.items() if _same_source(known, kind)]
        return next((name for name in names if self.module_dict[name] is kind), names[0] if names else None)

    def build(self, cfg: Any, *args: Any, **defaults: Any) -> Any:
        """Build ``dict(type=name, **arguments)``. A component that is already built is returned as it is."""
        if any(self.name_of(kind) for kind in type(cfg).__mro__):
            return cfg
        if not isinstance(cfg, Mapping) or "type" not in cfg:
            given = repr(cfg) if isinstance(cfg, Mapping | str) else type(cfg).__name__
            raise InputError(f"Expected a {self.name}, as dict(type=NAME, ...), but got {given}.")
        arguments = {**defaults, **cfg}
        name = arguments.pop("type")
        component = self.get(name)
        check_arguments(component, arguments, name)
        try:
            return component(**arguments)
        except (RuntimeError, ZeroDivisionError) as error:  # how torch meets a negative width, for one
            raise InputError(f"{name} cannot be built with these arguments: {error}") from error

    def _register_module(self, module: type, module_name: Any = None, force: bool = False) -> None:
        if foreign := not module.__module__.startswith("udctoolbox."):
            _import_modules(self.packages)  # built-ins go first, so that it is the plugin that loses a name clash
        known = self.module_dict
        for name in [module_name] if isinstance(module_name, str) else module_name or [module.__name__]:
            if name in known and not (force or _same_source(known[name], module)):
                first, second = _package_of(known[name]), _package_of(module)
                raise InputError(f"{first} and {second} both have a {self.name} called {name!r}. One must rename it.")
            if foreign:
                undo = partial(known.update, {name: known[name]}) if name in known else partial(known.pop, name, None)
                if_plugin_fails(undo)
        super()._register_module(module, module_name, force=True)


def _same_source(first: type, second: type) -> bool:
    """Whether two classes are one, or come from two runs of one notebook or module."""
    place = first.__module__, first.__qualname__
    return first is second or (place == (second.__module__, second.__qualname__) and "<locals>" not in place[1])


@cache
@keeping_environment()
def _import_modules(packages: tuple[str, ...]) -> None:
    for package in packages:
        for module in pkgutil.iter_modules(import_module(package).__path__):
            import_module(f"{package}.{module.name}")


_plugin_packages: dict[str, str] = {}  # top-level module -> distribution
_loading = threading.RLock()
_undoing: list[list[Callable[[], object]]] = []  # for each plugin that is loading, the innermost last


@cache
def _plugin_entry_points() -> list[Any]:
    return list(entry_points(group=PLUGIN_GROUP))


def load_plugins() -> None:
    """Import every installed plugin, once. One that fails is reported and skipped."""
    with _loading:  # another thread must not see half of a plugin
        _load(_plugin_entry_points())


def _load(pending: list[Any]) -> None:
    _plugin_packages.update({entry.module.partition(".")[0]: entry.dist.name for entry in pending})
    while pending:  # taken off the list first, because a plugin may look components up while it loads
        entry = pending.pop(0)
        _undoing.append([])
        try:
            entry.load()
        except (Exception, SystemExit) as error:
            note(f"Skipped the plugin {entry.name!r} of {entry.dist.name}: {type(error).__name__}: {error}")
            for undo in reversed(_undoing[-1]):  # half a plugin is not to be trusted
                undo()
        finally:
            _undoing.pop()


def if_plugin_fails(undo: Callable[[], object]) -> None:
    """Have a registration taken back, should the plugin that is making it go on to raise."""
    with _loading:
        if _undoing:
            _undoing[-1].append(undo)


def _package_of(component: type) -> str:
    module = component.__module__.partition(".")[0]
    return _plugin_packages.get(module, module)


GENERATORS = ComponentRegistry("generator", "udctoolbox.generators", "udctoolbox.camera")
DEGRADATIONS = ComponentRegistry("degradation", "udctoolbox.degradations", "udctoolbox.camera")
RESTORERS = ComponentRegistry(
    "restorer", "udctoolbox.restorers", "udctoolbox.restorers.baselines", "udctoolbox.restorers.dwformer"
)
ADAPTERS = ComponentRegistry("adapter", "udctoolbox.distillation")
SAMPLERS = ComponentRegistry("sampler", "udctoolbox.diffusion")
LOSSES = ComponentRegistry("loss", "udctoolbox.losses")
METRICS = ComponentRegistry("metric", "udctoolbox.metrics")
REGISTRIES = (GENERATORS, DEGRADATIONS, RESTORERS, ADAPTERS, SAMPLERS, LOSSES, METRICS)


class Registered(NamedTuple):
    """One row of ``udctool plugins``."""

    kind: str
    name: str
    package: str
    summary: str


def plugins() -> list[Registered]:
    """Every registered component, with its kind and the package that it came from."""
    rows = []
    for registry in REGISTRIES:
        for name in registry.names():
            component = registry.get(name)
            summary = (component.__doc__ or "").strip().partition("\n")[0].replace("``", "")
            rows.append(Registered(registry.name, name, _package_of(component), summary))
    return rows
