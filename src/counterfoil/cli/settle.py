"""`counterfoil settle`."""

from typing import Annotated

import typer

from counterfoil.cli.common import As, AsJson, Roles, parse_json, person, print_json, report, with_client
from counterfoil.core.errors import Refused

commands = typer.Typer()


@commands.command()
def settle(
    name: As,
    call_id: Annotated[str | None, typer.Argument(metavar="[CALL]", help="The call's id.")] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="TEXT", help="The back end's name for it, in place of CALL.")
    ] = None,
    tool: Annotated[
        str | None, typer.Option(metavar="NAME", help="For when two back ends may use one reference.")
    ] = None,
    succeeded: Annotated[bool, typer.Option("--succeeded", help="It is final.")] = False,
    failed: Annotated[bool, typer.Option("--failed", help="It bounced, or came back.")] = False,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, as the back end says.")] = "",
    result: Annotated[str, typer.Option(metavar="JSON", help="The result of a success.")] = "null",
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="The back end's time for it: 2027-01-31T09:30Z.")
    ] = None,
    roles: Roles = None,
    as_json: AsJson = False,
) -> None:
    """Report that a write settled, bounced or came back.

    Exits 0 once the report is recorded, and 1 if no call has that reference yet.
    """
    from datetime import datetime

    if succeeded == failed:
        raise Refused("Say how it ended, with either --succeeded or --failed.")
    try:
        moment = None if at is None else datetime.fromisoformat(at)
    except ValueError:
        raise Refused("--at is not a time. Write it as 2027-01-31T09:30Z, or with +01:00.") from None
    by, final = person(name, roles), parse_json(result, "--result")
    heard = with_client(
        lambda client: client.settle(
            call_id,
            reference=reference,
            tool=tool,
            succeeded=succeeded,
            reason=reason,
            result=final,
            at=moment,
            by=by,
        )
    )
    if as_json:
        print_json(heard)
    elif heard.call:
        first = "Recorded." if heard.state == "recorded" else "That report had come before."
        doubt = " A person must look: see `counterfoil inbox`." * heard.contradicted
        report(f"{first} {heard.call.id} stands as {heard.call.state}.{doubt}")
    else:
        report("No call has that reference yet, so check it. The report is kept, and counts if one gets it.")
    raise typer.Exit(0 if heard.call else 1)
