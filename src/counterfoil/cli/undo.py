"""`counterfoil undo`."""

from typing import TYPE_CHECKING

import typer

from counterfoil.cli.common import (
    FAILED,
    PARKED,
    AsJson,
    AsOrUser,
    Roles,
    RunId,
    person,
    print_json,
    with_client,
)

if TYPE_CHECKING:
    from counterfoil.client import Client, RunView

commands = typer.Typer()


@commands.command()
def undo(run_id: RunId, name: AsOrUser = None, roles: Roles = None, as_json: AsJson = False) -> None:
    """Undo a run's writes, last first.

    Exits 0 if all are undone, 3 if some could not be, and 5 while it waits for a person, a worker or a bank.
    """
    by = person(name, roles)

    async def work(client: "Client") -> "RunView":
        run = await client.undo(run_id, by=by)
        return await (run.wait() if await client.worker_is_up() else client.show(run.id))

    view = with_client(work)
    if as_json:
        print_json(view)
    else:
        _show(view)
    left = len(view.output["not_undone"]) if view.output else 0
    goes_on = view.ended_at is None or 0 < left == len(view.pending_writes)
    raise typer.Exit(PARKED if goes_on else 0 if view.code == "completed" else FAILED)


def _show(view: "RunView") -> None:
    from counterfoil.cli.screen.text import Screen, command

    screen = Screen()
    if view.output is None:
        screen.say(f"Undo {view.id}: {view.summary}")
        screen.say("  ", command("show", view.id))
        return
    rows = [
        [write["call_id"], write["tool"], outcome.replace("_", " "), write.get("why", "")]
        for outcome, writes in view.output.items()
        for write in writes
    ]
    if rows:
        screen.table(["call", "tool", "outcome", "why"], rows)
    counts = ", ".join(
        f"{len(writes)} {outcome.replace('_', ' ')}" for outcome, writes in view.output.items()
    )
    screen.say(f"Undo {view.id}: {counts}.")
