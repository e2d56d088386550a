"""`counterfoil policy bundle`."""

from pathlib import Path
from typing import Annotated

import typer

from counterfoil.cli.common import AppName, report

commands = typer.Typer()
policy = typer.Typer(help="Policy for an outside OPA.", no_args_is_help=True)
commands.add_typer(policy, name="policy")


@policy.command()
def bundle(
    app: AppName,
    out: Annotated[Path, typer.Option(metavar="FILE", dir_okay=False, help="Where to write it.")] = Path(
        "bundle.tar.gz"
    ),
) -> None:
    """Check the app's rules, and pack them with the base policy as an OPA bundle."""
    import asyncio

    from counterfoil.app import load_app
    from counterfoil.policies.check import build_bundle

    loaded = load_app(app)
    revision = asyncio.run(
        build_bundle(list(loaded.tools.values()), loaded.policies, out, agents=loaded.owners)
    )
    report(f"Wrote revision {revision} to {out}.")
