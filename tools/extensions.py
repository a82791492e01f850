"""What is added to commands from outside: ``--plugin``, and sharing their work under torchrun."""

import inspect
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import wraps
from io import StringIO
from typing import Any

import typer

from udctoolbox.config import find_modules, import_custom
from udctoolbox.core.ranks import is_first, sharing
from udctoolbox.tools.common import Plugins

Command = Callable[..., None]


def add_plugin_option(app: typer.Typer) -> None:
    """Give ``--plugin`` to every command that does not have it."""
    for command in app.registered_commands:
        if command.callback and "plugins" not in inspect.signature(command.callback).parameters:
            command.callback = _with_plugins(command.callback)
    for group in app.registered_groups:
        if group.typer_instance:
            add_plugin_option(group.typer_instance)


def _with_plugins(command: Command) -> Command:
    @wraps(command)
    def run(plugins: list[str] | None, **options: Any) -> None:
        import_custom(find_modules(plugins or ()))
        command(**options)

    option = inspect.Parameter("plugins", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Plugins)
    run.__signature__ = inspect.Signature([*inspect.signature(command).parameters.values(), option])  # type: ignore[attr-defined]
    return run


def shared(command: Command) -> Command:
    """A command whose files torchrun's processes share. The first of them prints the outcome."""

    @wraps(command)
    def run(**options: Any) -> None:
        with sharing():
            if is_first():
                return command(**options)
            with redirect_stdout(StringIO()):
                return command(**options)

    return run
