"""From a leaderboard's arguments to its datasets, and to the runs that make up each row."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

from udctoolbox.core.console import note
from udctoolbox.core.files import PathLike
from udctoolbox.errors import InputError, unknown
from udctoolbox.evaluation.entries import entry_name, holds_outputs
from udctoolbox.evaluation.leaderboard.boards import INPUT_NAME
from udctoolbox.evaluation.results import Result, read_result
from udctoolbox.io.images import natural_order
from udctoolbox.restorers.wrapped import RestorerLike

Runs = RestorerLike | Sequence[RestorerLike]
Entries = RestorerLike | Sequence[RestorerLike] | Mapping[str, Runs | Mapping[str, Runs]]
Data = PathLike | Sequence[PathLike] | Mapping[str, PathLike] | None
PLACEHOLDER = "{data}"
SEED_FOLDER = re.compile(r"seed--?[0-9]+")


class Dataset(NamedTuple):
    name: str
    path: PathLike
    display: str | None


class Contender(NamedTuple):
    """One run of a row, on one dataset. A saved result brings its own."""

    name: str
    entry: RestorerLike
    dataset: Dataset | None
    saved: Result | None


def find_datasets(data: Data, display: str | Sequence[str] | None) -> list[Dataset]:
    """Each folder with each display. One that has no name is called after its display, or else its folder."""
    given = [] if data is None else _named(data)
    displays: list[str | None] = [*_listed(display)] if display else [None]
    datasets = []
    for name, path in given:
        for shown in displays:
            parts = [name or Path(os.path.abspath(path)).name] * bool(name or len(given) > 1 or not shown)  # noqa: PTH100
            parts += [shown] if shown and (len(displays) > 1 or not parts) else []
            datasets.append(Dataset("-".join(parts), path, shown))
    for name, times in Counter(dataset.name for dataset in datasets).items():
        if times > 1:
            raise InputError(f"Two datasets are called {name}. Name them, as in --data NAME=FOLDER.")
    return datasets


def line_up(entries: Entries, datasets: Sequence[Dataset]) -> list[Contender]:
    """Runs with one name are one row. Where no name was given, runs that are plainly of two methods get two names."""
    if not (named := _named(entries)):
        raise InputError("A leaderboard needs at least one entry.")
    _refuse_one_for_each(named, datasets)
    contenders, rows, saved_as = [], {(INPUT_NAME, "the input"): INPUT_NAME}, dict[str, list[Result]]()
    for place, (given, value) in enumerate(named):
        for entry, dataset in _spread(value, datasets):
            saved = _saved(entry, dataset)
            if not (saved or dataset):
                raise InputError(f"{entry_name(entry)} is not a saved result. To score it, give pairs with --data.")
            name = given or (saved["entry"] if saved else _own_name(value))
            method: Any = None if given else place if callable(value) else _provenance(saved)
            if (name, method) not in rows:
                choices = chain([name], (f"{name} ({number})" for number in count(2)))
                rows[name, method] = next(choice for choice in choices if choice not in rows.values())
            contenders.append(Contender(rows[name, method], entry, None if saved else dataset, saved))
            if saved and not given and not SEED_FOLDER.search(str(entry)):
                saved_as.setdefault(rows[name, method], []).append(saved)
    for name, results in saved_as.items():
        if len({(result["protocol"], result["dataset"]["fingerprint"]) for result in results}) < len(results):
            note(f"The saved results that are called {name} count as seeds of one method. NAME=PATH tells them apart.")
    return contenders


def fill_in(model: Any, dataset: Dataset) -> Any:
    """A path with the dataset's name in place of ``{data}``. Anything else is returned as it is."""
    if not _is_template(model):
        return model
    spellings = dataset.name, dataset.name.capitalize(), dataset.name.upper()  # UDC 2020's folders are Toled and Poled
    paths = [str(model).replace(PLACEHOLDER, spelling) for spelling in spellings]
    return next((path for path in paths if Path(path).exists()), paths[0])


def seed_runs(folder: Path) -> list[Path]:
    """The work dirs in a folder that ``train --seeds`` made."""
    runs = (run for run in folder.glob("seed-*") if SEED_FOLDER.fullmatch(run.name) and (run / "run.json").is_file())
    return sorted(runs, key=natural_order)


def _named(values: Any) -> list[tuple[str | None, Any]]:
    if isinstance(values, Mapping):
        return list(values.items())
    return [_split_name(value) for value in _listed(values)]


def _listed(values: Any) -> Sequence[Any]:
    return [values] if isinstance(values, str | os.PathLike) or callable(values) else list(values)


def _split_name(entry: Any) -> tuple[str | None, Any]:
    """``NAME=PATH``, unless that is itself a path. Both may hold ``=``: the split is where an existing path starts."""
    if not isinstance(entry, str) or Path(entry).exists():
        return None, entry
    splits = [(entry[:at], entry[at + 1 :]) for at in range(1, len(entry) - 1) if entry[at] == "="]
    return next((split for split in splits if Path(split[1]).exists()), splits[-1] if splits else (None, entry))


def _is_template(entry: Any) -> bool:
    return not callable(entry) and PLACEHOLDER in str(entry)


def _is_result(entry: Any) -> bool:
    return not callable(entry) and Path(entry).suffix.lower() == ".json" and not Path(entry).is_dir()


def _refuse_one_for_each(named: Sequence[tuple[str | None, Any]], datasets: Sequence[Dataset]) -> None:
    """As many models of one name as there are datasets may be seeds, or may be meant one for each."""
    models = (
        name for name, entry in named if isinstance(entry, str) and not (_is_template(entry) or _is_result(entry))
    )
    for name, times in Counter(filter(None, models)).items():
        if times == len(datasets) > 1:
            raise InputError(
                f"Is each of the {times} entries called {name} meant for one dataset? Give one, with {PLACEHOLDER} "
                f"in its path for {' or '.join(dataset.name for dataset in datasets)}. If they are seeds, give the "
                "folder of `train --seeds`, or their saved results."
            )


def _spread(value: Any, datasets: Sequence[Dataset]) -> Iterator[tuple[Any, Dataset | None]]:
    """Each run that an entry stands for, with its dataset."""
    if isinstance(value, Mapping):
        by_name = {dataset.name: dataset for dataset in datasets}
        for name, runs in value.items():
            if name not in by_name:
                raise unknown("dataset", name, by_name)
            yield from _spread(runs, [by_name[name]])
        return
    for entry in _listed(value):
        if _is_template(entry) and datasets:
            for dataset in datasets:
                yield from _runs(fill_in(entry, dataset), [dataset])
        else:
            yield from _runs(entry, datasets)


def _runs(entry: Any, datasets: Sequence[Dataset]) -> Iterator[tuple[Any, Dataset | None]]:
    for run in [entry] if callable(entry) else seed_runs(Path(entry)) or [entry]:
        if _is_result(run) or not datasets:
            yield run, None
        elif len(datasets) > 1 and not callable(run) and holds_outputs(Path(run)):
            raise InputError(
                f"{run} holds the outputs for one dataset, but there are {len(datasets)}. Put {PLACEHOLDER} in its "
                f"path, which stands for {' or '.join(dataset.name for dataset in datasets)}."
            )
        else:
            yield from ((run, dataset) for dataset in datasets)


def _own_name(entry: Any) -> str:
    is_seed = not callable(entry) and Path(entry) in seed_runs(Path(entry).parent)
    return str(Path(entry).parent) if is_seed else entry_name(entry)


def _provenance(result: Result | None) -> object:
    """What all the seeds of a method share, as far as a result says. It is ``None`` if that is nothing."""
    facts = (result.get("self_ensemble"), result.get("training", {}).get("parameters")) if result else ()
    return repr(facts) if any(facts) else None


def _saved(entry: Any, dataset: Dataset | None) -> Result | None:
    if callable(entry):
        return None
    path = Path(entry) / "result.json" if dataset is None and (Path(entry) / "result.json").is_file() else Path(entry)
    if not _is_result(path):
        return None
    result = read_result(path)
    if result.get("kind", "restorer") != "restorer":
        raise InputError(f"{path} holds the scores of a {result['kind']}, but a leaderboard ranks restorers.")
    return result
