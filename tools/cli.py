"""The entry point. Commands import the library inside their functions, so that ``--help`` needs no torch."""

import atexit
import gc
import sys
from io import TextIOWrapper

import typer

from udctoolbox.core.console import note
from udctoolbox.core.host import tune_process
from udctoolbox.errors import DivergedError, InputError
from udctoolbox.tools import (
    adapt,
    align,
    bench,
    calibrate,
    check,
    distill,
    evaluate,
    export,
    import_,
    leaderboard,
    plugins,
    psf,
    restore,
    synthesize,
    train,
    zoo,
)
from udctoolbox.tools.extensions import add_plugin_option, shared

app = typer.Typer(
    help="Calibrate, simulate and restore under-display cameras.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
app.command()(adapt.adapt)
app.command()(shared(restore.restore))
app.command()(shared(evaluate.evaluate))
app.command()(leaderboard.leaderboard)
app.command()(train.train)
app.command()(distill.distill)
app.command()(check.check)
app.command()(align.align)
app.command()(calibrate.calibrate)
app.command()(shared(synthesize.synthesize))
app.command()(psf.psf)
app.command()(export.export)
app.command("import")(import_.import_weights)
app.command()(bench.bench)
app.add_typer(zoo.app, name="zoo")
app.command()(plugins.plugins)
add_plugin_option(app)


def main(arguments: list[str] | None = None) -> None:
    """Exit with 0 when done, 2 when the input is wrong, and 1 for anything else."""
    tune_process()
    # Importing torch makes a million objects that last. Searching them for cycles, then and at exit, takes a fifth of
    # a short command.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, TextIOWrapper):  # an encoding such as Windows' cp1252 may lack a name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="udctool")
    except (InputError, DivergedError, FloatingPointError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
