"""`counterfoil reconcile`."""

from typing import TYPE_CHECKING, Annotated

import typer

from counterfoil.cli.common import FAILED, AppName, AsJson, parse_time, print_json, with_client

if TYPE_CHECKING:
    from counterfoil.gate.books import BooksReport

commands = typer.Typer()


@commands.command()
def reconcile(
    app: AppName,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="2027-01-31 or 2027-01-31T09:30, in UTC. By default, the last check."
        ),
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="By default, now.")] = None,
    tools: Annotated[
        list[str] | None, typer.Option("--tool", metavar="NAME", help="Only this tool; repeat for more.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare the ledger with the back ends' statements.

    Exits 0 if they agree, 3 while a finding is open, and 1 if a statement could not be read whole.
    """
    from counterfoil.app import load_app

    served, start, end = load_app(app), parse_time(since, "--since"), parse_time(until, "--until")
    reports = with_client(lambda client: client.reconcile(served, since=start, until=end, tools=tools or ()))
    if as_json:
        print_json(reports)
    else:
        for report in reports:
            _show(report)
    incomplete, open_findings = any(it.problem for it in reports), any(it.open_findings for it in reports)
    raise typer.Exit(1 if incomplete else FAILED if open_findings else 0)


def _show(report: "BooksReport") -> None:
    from counterfoil.cli.screen.text import Screen, command
    from counterfoil.core.values import plural

    screen = Screen()
    period = " to ".join(f"{moment:%Y-%m-%d %H:%M}" for moment in (report.since, report.until))
    screen.say((report.tool, "bold"), f", {period} UTC. Entries: {report.entries:,}. Ours: {report.ours:,}.")
    for what, count in (
        ("Settled by the statement", report.settled),
        ("Brought back into the ledger", report.brought_back),
        ("Not on it yet, and too recent to be missing", report.unconfirmed),
    ):
        if count:
            screen.say(f"{what}: {plural(count, 'write')}.")
    if report.problem:
        screen.say(("Not complete. ", "bold red"), report.problem)
    if report.findings:
        rows = ([it.item_id, it.kind.replace("_", " "), it.call_id, it.why] for it in report.findings)
        screen.table(["item", "finding", "call", "why"], rows)
        screen.say(f"Open findings: {report.open_findings:,}. New: {report.new_findings:,}. To look at one:")
        screen.say("  ", command("inbox", report.findings[0].item_id))
    elif not report.problem:
        screen.say(("No findings.", "green"))
