"""The command line. Every module here that defines `commands` is mounted; each imports lazily."""

import io
import pkgutil
import sys
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from counterfoil.core.errors import CounterfoilError

# The order of the help. A command that is not named comes last in its `rich_help_panel`.
_PANELS = {
    "Start": "demo init dev login",
    "Runs": "run runs show message event pause resume cancel undo schedule",
    "Inbox": "inbox approve reject answer resolve retry",
    "Operate": "worker serve migrate doctor hold release holds reverse revoke reinstate restored",
    "Tools": "check probe eval backtest explain import",
}
_ORDER = {name: place for place, name in enumerate(" ".join(_PANELS.values()).split())}


class _Menu(TyperGroup):
    """Lists the commands by panel without Rich, whose import alone would double the time of `--help`."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        widest = max(map(len, self.commands))
        panels: dict[str, list[tuple[str, str]]] = {panel: [] for panel in _PANELS}
        for name in sorted(self.commands, key=lambda name: _ORDER.get(name, len(_ORDER))):
            command = self.commands[name]
            if not command.hidden:
                panel = getattr(command, "rich_help_panel", None) or "Tools"
                panels.setdefault(panel, []).append((name.ljust(widest), command.get_short_help_str(200)))
        for panel, rows in panels.items():
            with formatter.section(panel):
                formatter.write_dl(rows)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"counterfoil {version('counterfoil')}")
        raise typer.Exit


def build() -> typer.Typer:
    root = typer.Typer(
        cls=_Menu,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )

    @root.callback()
    def options(
        version: Annotated[
            bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
        ] = False,
    ) -> None:
        """Durable agents whose tool calls are governed by contracts and policy."""

    for module in pkgutil.iter_modules(__path__):
        if commands := getattr(import_module(f"{__name__}.{module.name}"), "commands", None):
            root.add_typer(commands)
    return root


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal that is not UTF-8
    try:
        build()(prog_name="counterfoil")
    except CounterfoilError as error:
        from counterfoil.core.values import visible

        # Indented, so that a newline in a quoted value cannot pass for a message of its own.
        sys.exit(f"counterfoil: {visible(str(error))}".replace("\n", "\n  "))
