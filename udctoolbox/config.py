"""Python config files with ``_base_`` inheritance and dotted overrides, read into plain dicts."""

import ast
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from pprint import pformat
from types import ModuleType
from typing import Any

from udctoolbox.core.files import PathLike
from udctoolbox.errors import InputError, unknown

Config = dict[str, Any]
_plugin_folders: list[Path] = []


def bundled_configs() -> dict[str, Path]:
    """The configs that come with the package and with plugins, by name. The package's own win a clash."""
    from udctoolbox.registry import load_plugins

    load_plugins()
    roots = (*_plugin_folders, Path(str(files("udctoolbox.configs"))))
    paths = (path for root in roots for pattern in ("*.py", "[!_]*/*.py") for path in sorted(root.glob(pattern)))
    return {path.stem: path for path in paths if path.stem != "__init__"}


def add_configs(folder: PathLike) -> None:
    """Make a folder's configs available by name. A plugin calls this when it is imported."""
    from udctoolbox.registry import if_plugin_fails

    _plugin_folders.append(path := Path(folder).resolve())
    if_plugin_fails(lambda: _plugin_folders.remove(path))


def find_config(name: PathLike, folder: Path = Path()) -> Path:
    """A path relative to ``folder``, with or without ``.py``, or else the bundled config of that name."""
    for path in (folder / name, folder / f"{name}.py"):
        if path.is_file():
            return path.resolve()
    bundled = bundled_configs()
    # `configs/NAME.py` is how the docs name a bundled config; it works outside a checkout too.
    stem, folders = Path(name).stem, Path(name).parts[:-1]
    if stem in bundled and folders in ((), ("configs",), ("configs", bundled[stem].parent.name)):
        return bundled[stem]
    if folders not in ((), ("configs",)):
        raise InputError(f"There is no config file {folder / name}.")
    raise unknown("config", stem, bundled)


def load_config(name: PathLike) -> Config:
    """Run a config and its bases, and import its ``custom_imports``.

    Names that start with an underscore or are all upper case, and imported modules and functions, are not settings.
    """
    config = _read(find_config(name), ())
    import_custom(config.get("custom_imports", []))
    return config


def _read(path: Path, children: tuple[Path, ...]) -> Config:
    if path in children:
        raise InputError(f"{path} inherits from itself through `_base_`. Give it another name than its base.")
    if path.suffix.lower() != ".py":
        raise InputError(f"{path} is not a config. A config is a .py file, or the name of a bundled one.")
    names: Config = {"__file__": str(path), "__name__": "<config>"}
    try:
        exec(compile(path.read_bytes(), path, "exec"), names)  # runpy would swap sys.argv[0] under other threads
    except Exception as error:
        raise InputError(f"{path} is not a valid config: {type(error).__name__}: {error}") from error
    own = {
        key: plain(value)
        for key, value in names.items()
        if not (key.startswith("_") or key.isupper() or callable(value) or isinstance(value, ModuleType))
    }
    if imports := own.get("custom_imports"):
        modules = _as_list(imports.get("imports") if isinstance(imports, dict) else imports)
        own["custom_imports"] = find_modules(modules, path.parent)
    config: Config = {}
    for base in _as_list(names.get("_base_")):
        config = merge(config, _read(find_config(base, path.parent), (*children, path)))
    if imports:
        own["custom_imports"] = config.get("custom_imports", []) + own["custom_imports"]
    return merge(config, own)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


def find_modules(modules: Iterable[PathLike], folder: Path = Path()) -> list[str]:
    """The absolute path of each module that is a file or a package in ``folder``, and the name of each other."""
    found = []
    for module in map(str, modules):
        files = folder / f"{module.removesuffix('.py')}.py", folder / module / "__init__.py"
        found.append(next((os.path.abspath(file) for file in files if file.is_file()), module))  # noqa: PTH100
    return found


def import_custom(modules: Iterable[str]) -> None:
    """Import modules, given by name or as the path of a .py file, so that their components register."""
    for module in modules:
        file = Path(module) if module.endswith(".py") else None
        home = file.parent if file and file.stem == "__init__" else file
        if file and not file.is_file():
            raise InputError(f"There is no file {module} to import.")
        if home:
            sys.path.append(str(home.parent))  # only while it is imported, with the modules beside it that it imports
        try:
            imported = import_module(home.stem if home else module)
        except Exception as error:
            raise InputError(f"Cannot import {module}: {type(error).__name__}: {error}") from error
        finally:
            if home:
                del sys.path[-1 - sys.path[::-1].index(str(home.parent))]
        if file and Path(getattr(imported, "__file__", None) or "").resolve() != file.resolve():
            raise InputError(f"{module} has the name of another module, so it cannot be imported. Rename it.")


def plain(value: Any) -> Any:
    """A copy with tuples as lists and paths as strings, which is how a config comes back from JSON."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, Path) else value


def merge(base: Any, child: Any) -> Any:
    """``child`` over ``base``. Dicts merge key by key, unless the child names another component or has ``_delete_``."""
    if not isinstance(child, dict):
        return child
    if not isinstance(base, dict) or child.get("_delete_") or _replaces(base, child):
        base = {}
    return base | {key: merge(base.get(key), value) for key, value in child.items() if key != "_delete_"}


def _replaces(base: Config, child: Config) -> bool:
    return "load" in child or child.get("type", base.get("type")) != base.get("type")


def override(config: Config, overrides: Mapping[str, Any]) -> Config:
    """Apply ``{"optimizer.lr": 1e-3, ...}`` as a child config would."""
    for dotted, value in overrides.items():
        for key in reversed(dotted.split(".")):
            value = {key: plain(value)}
        config = merge(config, value)
    return config


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """``KEY=VALUE`` strings as a dict. A value is a Python literal, ``dict(...)`` included, or else text."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not (key and equals):
            raise InputError(f"--set needs KEY=VALUE, such as optimizer.lr=1e-3, but got {assignment!r}.")
        try:
            overrides[key.strip()] = _literal(ast.parse(text.strip(), mode="eval").body)
        except (ValueError, SyntaxError):
            overrides[key.strip()] = {"true": True, "false": False, "null": None}.get(text, text)
    return overrides


def _literal(node: ast.expr) -> Any:
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
        return {keyword.arg: _literal(keyword.value) for keyword in node.keywords}
    return ast.literal_eval(node)


def leaves(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every value that is not a dict, under its dotted key."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def dump_config(config: Config) -> str:
    """The text of a config file that loads as ``config``. Keys keep their order, which is that of a cascade."""
    lines = (f"{key} = {pformat(value, width=100, sort_dicts=False)}" for key, value in config.items())
    return "".join(line.replace("\n", "\n" + " " * (line.index("=") + 2)) + "\n" for line in lines)
