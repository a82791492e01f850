"""The errors that the command line shows without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

from udctoolbox.core.migrations import present_name


class InputError(ValueError):
    """The user's input is wrong. The message names the file or key, the cause and the remedy."""


class DivergedError(RuntimeError):
    """Training produced a loss or a weight that is not finite."""


def missing_extra(feature: str, extra: str) -> InputError:
    """The error for a feature whose optional dependencies are not installed."""
    return InputError(
        f'{feature} needs the extra "{extra}". In a clone, run: pip install ".[{extra}]". '
        f"With a wheel or a git URL, add [{extra}] to the command that installed the toolbox."
    )


def unknown(what: str, name: object, choices: Iterable[str]) -> InputError:
    """The error for a name outside ``choices``: it suggests the closest one, or lists them all."""
    by_lower = {choice.lower(): choice for choice in sorted(choices)}
    close = get_close_matches(str(name).lower(), by_lower, n=1)
    hint = f"Did you mean {by_lower[close[0]]!r}?" if close else f"Choices: {', '.join(by_lower.values()) or 'none'}."
    if (present := present_name(str(name))) in by_lower.values():
        hint = f"Our network follows only an outline of the published one, and is now called {present!r}."
    return InputError(f"Unknown {what} {name!r}. {hint}")
