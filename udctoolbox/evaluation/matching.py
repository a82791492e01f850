"""Finding each pair's output among files that another program has named."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from udctoolbox.core.console import note
from udctoolbox.data.pairs import listing
from udctoolbox.errors import InputError

T = TypeVar("T")
_MOST_LISTED = 6


def match_outputs(outputs: Mapping[str, T], names: Sequence[str], where: object) -> dict[str, T]:
    """Each name's output: that of the same name, or else with one prefix and suffix for all, as in ``0_UCMNet``.

    If other files could be meant too, such as ``0_input`` beside it, none is chosen.
    """
    if all(name in outputs for name in names):
        return {name: outputs[name] for name in names}
    wanted, patterns = set(names), dict[tuple[str, str], dict[str, str]]()
    for output in outputs:
        for prefix, name, suffix in _readings(output):
            if name in wanted:
                patterns.setdefault((prefix, suffix), {})[name] = output
    ordered = sorted(patterns, key=lambda pattern: (-len(patterns[pattern]), pattern))
    best = prefix, suffix = ordered[0] if ordered else ("", "")
    found = patterns.get(best, {})
    if missing := [name for name in names if name not in found]:
        looked = f" (looking for {prefix}NAME{suffix})" * any(best)
        raise InputError(f"{where} has no output{looked} for these pairs:{listing(missing)}")

    def is_rival(pattern: tuple[str, str]) -> bool:
        """In ``5_epoch_1``, the 1 is no pair's name if the file is one of the series ``NAME_epoch_1``."""
        others = patterns[pattern].values()
        in_series = all(any((before, after) == best for before, _, after in _readings(output)) for output in others)
        return len(others) == len(names) or not in_series

    if rivals := [*filter(is_rival, ordered[1:])]:
        series = [f"{before}NAME{after}" for before, after in (best, *rivals[:_MOST_LISTED])]
        raise InputError(f"{where} holds several series of images. Keep only the outputs in it:{listing(series)}")
    note(f"Taking {prefix}NAME{suffix} in {where} for the output of the pair NAME.")
    return {name: outputs[found[name]] for name in names}


def _readings(output: str) -> Iterator[tuple[str, str, str]]:
    """Every prefix, name and suffix that separators divide a file's name into. The name keeps the file's folder."""
    folder, slash, stem = output.rpartition("/")
    separators = [match.start() for match in re.finditer(r"[\W_]", stem)]
    for start in (0, *(place + 1 for place in separators)):
        for end in (*separators, len(stem)):
            if start < end:
                yield stem[:start], folder + slash + stem[start:end], stem[end:]
