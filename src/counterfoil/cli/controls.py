"""Operators' controls over the whole deployment."""

from typing import Annotated

import typer

from counterfoil.cli.common import As, AsJson, CallId, Reason, Roles, person, print_json, report, with_client

commands = typer.Typer()

Target = Annotated[str, typer.Argument(metavar="TARGET", help="tool:NAME, agent:NAME, gateway:NAME or all.")]
Person = Annotated[str, typer.Argument(metavar="PERSON", help="Their id.")]


@commands.command()
def hold(target: Target, name: As, reason: Reason, roles: Roles = None) -> None:
    """The kill switch: hold a tool, an agent, a gateway or everything."""
    with_client(lambda client: client.hold(target, by=person(name, roles), reason=reason))
    report(f"Holding {target}. Writes in flight will finish, and the rest wait for `counterfoil release`.")


@commands.command()
def release(target: Target, name: As, roles: Roles = None) -> None:
    """Lift a hold, so that the runs behind it carry on."""
    with_client(lambda client: client.release(target, by=person(name, roles)))
    report(f"Released {target}.")


@commands.command()
def holds(as_json: AsJson = False) -> None:
    """List the holds in force."""
    from datetime import UTC, datetime

    found = [
        {"target": target, **entry, "at": datetime.fromtimestamp(entry["at"], UTC)}
        for target, entry in with_client(lambda client: client.holds()).items()
    ]
    if as_json:
        print_json(found)
    elif found:
        from counterfoil.cli.screen.text import Screen, when

        rows = ([each["target"], each["by"], when(each["at"]), each["reason"]] for each in found)
        Screen().table(["target", "by", "placed", "reason"], rows)
    else:
        report("Nothing is held.")


@commands.command()
def reverse(
    call: CallId,
    name: As,
    reason: Reason,
    roles: Roles = None,
) -> None:
    """Record that a write was undone outside, as by hand in the back end."""
    with_client(lambda client: client.reverse(call, by=person(name, roles), reason=reason))
    report(f"Recorded {call} as reversed. Its business key and its amount are free again.")


@commands.command()
def revoke(leaver: Person, name: As, roles: Roles = None) -> None:
    """Cancel a person's runs, strike their unused votes and bar them."""
    touched = with_client(lambda client: client.revoke(leaver, by=person(name, roles)))
    report(f"Revoked {leaver}. Open runs that they asked for or voted in: {len(touched)}.")
    for run_id in touched:
        report(f"  {run_id}")


@commands.command()
def reinstate(leaver: Person, name: As, roles: Roles = None) -> None:
    """Let a revoked person act again."""
    with_client(lambda client: client.reinstate(leaver, by=person(name, roles)))
    report(f"Reinstated {leaver}. Their cancelled runs and struck votes stay so.")


@commands.command()
def restored(name: As, roles: Roles = None) -> None:
    """Say that the database was restored from a backup.

    This holds everything, and treats each open run's next write as uncertain.
    """
    touched = with_client(lambda client: client.restored(by=person(name, roles)))
    report(f"Holding all. Open runs whose next writes count as uncertain: {len(touched)}.")
    report("Run `counterfoil reconcile APP` and check any other back end, then `counterfoil release all`.")
