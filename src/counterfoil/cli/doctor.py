"""`counterfoil doctor`."""

from typing import Annotated

import typer

from counterfoil.cli.common import AsJson, print_json

commands = typer.Typer()

_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}


@commands.command()
def doctor(
    app: Annotated[str | None, typer.Argument(metavar="[APP]", help="Check this app's rules too.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check Temporal, the database, the secret, OPA and the workers, and name each fix."""
    import asyncio

    from counterfoil.app import load_app
    from counterfoil.cli.screen.text import Screen
    from counterfoil.settings import Settings
    from counterfoil.worker.doctor import examine

    findings = asyncio.run(examine(Settings(), load_app(app) if app else None))
    if as_json:
        print_json(findings)
    else:
        screen = Screen()
        for finding in findings:
            first, *more = finding.message.splitlines()
            screen.say((f"{finding.verdict:<8}", _STYLES[finding.verdict]), f"{finding.check:<12}", first)
            for line in more:
                screen.say(" " * 20, line)
    if any(finding.verdict == "failed" for finding in findings):
        raise typer.Exit(1)
