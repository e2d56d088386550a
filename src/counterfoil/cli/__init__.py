"""The command line. Every module here that defines `commands` is mounted; each imports lazily."""

import pkgutil
import sys
from importlib import import_module

import typer

from counterfoil.core.errors import CounterfoilError


def build() -> typer.Typer:
    root = typer.Typer(
        help="Durable agents whose tool calls are governed by contracts and policy.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(__path__):
        if commands := getattr(import_module(f"{__name__}.{module.name}"), "commands", None):
            root.add_typer(commands)
    return root


def main() -> None:
    try:
        build()(prog_name="counterfoil")
    except CounterfoilError as error:
        from counterfoil.core.values import visible

        sys.exit(f"counterfoil: {visible(str(error))}")
