"""The `denscomp` command: arguments in, files out.

Each command imports what it needs when it runs, so that `--help` answers at once.
"""

import logging
import sys
from typing import Annotated

import typer

from . import filters, interrupts, modelling, pitch, reports
from .compile_cache import with_compile_cache

app = typer.Typer(
    help="Hierarchical sparse coding of sound, after Bumbacher & Ming.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    modelling.fit,
    modelling.encode,
    reports.reproduce,
    reports.diagnose,
    modelling.compare,
    filters.filters,
    pitch.pitch,
):
    app.command()(with_compile_cache(command))


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"denscomp {version('denscomp')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def spread_lists(arguments: list[str]) -> list[str]:
    """Turn `--on a b` into `--on a --on b`, since an option cannot take a list of any length."""
    spread: list[str] = []
    option = ""
    for argument in arguments:
        if argument.startswith("-"):
            option = argument
        elif option in ("--on", "--baselines") and spread[-1] != option:
            spread.append(option)
        spread.append(argument)
    return spread


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("denscomp: %(message)s"))
    logging.getLogger("denscomp").addHandler(handler)
    try:
        with interrupts.stopping_at_once():
            app(spread_lists(sys.argv[1:]))
    except OSError as error:
        sys.exit(f"denscomp: {f'{error.filename}: {error.strerror}' if error.filename else error}")
    except ValueError as error:
        from ..sound import InputError

        if not isinstance(error, InputError):
            raise
        sys.exit(f"denscomp: {error}")
