"""`counterfoil worker`, `dev` and `migrate`: the processes of a deployment."""

import typer

from counterfoil.cli.common import AppName

commands = typer.Typer()


@commands.command(rich_help_panel="Operate")
def worker(app: AppName) -> None:
    """Serve an app until SIGTERM or Ctrl-C, which let writes in flight finish."""
    from counterfoil.app import load_app
    from counterfoil.cli.lifetime import keep_working, until_signalled
    from counterfoil.worker.worker import run_worker

    loaded = load_app(app)

    async def work() -> None:
        async with run_worker(loaded) as running:
            queue = running.client.settings.task_queue
            print(
                f"Worker ready: serving {', '.join(loaded.entry_agents)} on task queue {queue}.", flush=True
            )
            await keep_working(running)

    until_signalled(work())
