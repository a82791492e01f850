"""The zoo's indexes: JSON files that say what each named model is and where its file comes from."""

import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from udctoolbox.core.console import note
from udctoolbox.core.files import PathLike
from udctoolbox.errors import InputError, unknown
from udctoolbox.registry import check_arguments, if_plugin_fails, load_plugins

FORMAT = 1
_BUNDLED = Path(__file__).with_name("index.json")
_added: list[Path] = []


@dataclass(frozen=True, kw_only=True)
class Card:
    """One entry of an index."""

    name: str
    kind: Literal["restorer", "generator"]
    source: str
    """A path relative to the index, an http(s) URL, or ``hf://OWNER/REPOSITORY[@REVISION]/FILE``."""
    sha256: str
    licence: str
    description: str = ""
    training_data: str = ""
    recipe: str = ""
    scores: dict[str, Any] = field(default_factory=dict)
    """Measured figures, each under a label that says how."""
    index: Path


def add_index(path: PathLike) -> None:
    """Make an index's models available by name. A plugin calls this when it is imported."""
    _added.append(index := Path(path).resolve())
    if_plugin_fails(lambda: _added.remove(index))


def cards() -> dict[str, Card]:
    """Every model by name: bundled ones, then those of plugins, then those of the indexes in ``UDCTOOL_ZOO``."""
    load_plugins()
    own = [Path(path).resolve() for path in os.environ.get("UDCTOOL_ZOO", "").split(os.pathsep) if path]
    found: dict[str, Card] = {}
    for index in dict.fromkeys([_BUNDLED, *_added, *own]):
        try:
            entries = read_index(index)
        except InputError as error:
            if index not in _added:
                raise
            note(f"Skipped a plugin's index. {error}")
            continue
        for entry in entries:
            if (first := found.setdefault(entry.name, entry)) is not entry:
                note(f"Skipped {entry.name} of {index}: {first.index} has a model of that name.")
    return found


def card(name: str) -> Card:
    """The entry called ``name``."""
    if name not in (known := cards()):
        raise unknown("model", name, known)
    return known[name]


def read_index(path: Path) -> list[Card]:
    try:
        index = json.loads(path.read_bytes())  # from bytes, json itself copes with a byte-order mark and UTF-16
        if index["format"] != FORMAT:
            raise InputError(f"its format is {index['format']!r}, and this release reads {FORMAT}.")
        entries = [{"name": name, **entry, "index": path} for name, entry in index["models"].items()]
        for entry in entries:
            check_arguments(Card, entry, entry["name"])
            if not re.fullmatch("[0-9a-fA-F]{64}", entry["sha256"]):
                raise InputError(f"the sha256 of {entry['name']} must be 64 hexadecimal digits.")
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read the zoo index {path}: {error}") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f'{path} is not a zoo index: {{"format": 1, "models": {{NAME: ENTRY, ...}}}}.') from error
    return [Card(**entry | {"sha256": entry["sha256"].lower()}) for entry in entries]
