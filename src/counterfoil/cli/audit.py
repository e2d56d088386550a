"""`audit verify`, `audit checkpoint`, `audit export` and `erase`."""

import sys
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TextIO

import typer

from counterfoil.cli.common import As, AsJson, Roles, person, print_json, with_client
from counterfoil.core.errors import Refused

if TYPE_CHECKING:
    from counterfoil.store.run_transaction import RunTransaction

commands = typer.Typer()
trail = typer.Typer(name="audit", help="Verify and export the audit trail.", no_args_is_help=True)
commands.add_typer(trail)

_MOST_SHOWN = 50


@trail.command()
def verify(
    checkpoint: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="Also check that nothing in this one is gone."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Find edited, removed or reordered records. Exits 1 if there are any."""
    from counterfoil.audit import verify
    from counterfoil.core.values import visible

    try:
        kept = checkpoint.read_text("utf-8-sig") if checkpoint else None
        against = None if kept is None else verify.Checkpoint.model_validate_json(kept)
    except ValueError:
        raise Refused(
            f"{checkpoint} is not a checkpoint. Make one with `counterfoil audit checkpoint`."
        ) from None
    report = with_client(lambda client: client.db.read(lambda tx: verify.verify(tx, against)))
    if as_json:
        print_json(report)
    else:
        for problem in report.problems[:_MOST_SHOWN]:
            place = "" if problem.position is None else f", record {problem.position}"
            print(visible(f"{problem.chain}{place}: {problem.what}"))
        verdict = f"{len(report.problems):,} problems" if report.problems else "intact"
        print(f"{report.records:,} records in {report.chains:,} chains: {verdict}.")
    raise typer.Exit(1 if report.problems else 0)


@trail.command()
def checkpoint(
    out: Annotated[Path, typer.Option(help="Keep it where the database's admins cannot write.")],
) -> None:
    """Write down where every chain stands now, for a later `verify --checkpoint`."""
    from counterfoil.audit import verify

    taken = with_client(lambda client: client.db.read(verify.checkpoint))
    with _create(out, "utf-8") as file:
        file.write(taken.model_dump_json())
    print(f"Wrote the heads of {len(taken.heads):,} chains to {out}.")


@trail.command()
def export(
    out: Annotated[Path | None, typer.Option(help="A file, in place of standard output.")] = None,
    format: Annotated[
        Literal["jsonl", "csv"] | None, typer.Option(help="By default, from the file's name.")
    ] = None,
    run: Annotated[str | None, typer.Option(help="Only this run's records.")] = None,
    since: Annotated[datetime | None, typer.Option(help="Only records from this time on, in UTC.")] = None,
) -> None:
    """Write the audit trail as JSON Lines, or as CSV that is safe to open in a spreadsheet."""
    from counterfoil.audit import export

    as_csv = format == "csv" or (format is None and out is not None and out.suffix.lower() == ".csv")

    def write(tx: "RunTransaction") -> None:
        if run is not None:
            tx.open(run)
        records = export.records(tx, run_id=run, since=since and since.replace(tzinfo=UTC))
        # Excel reads a file as UTF-8 only if it starts with a byte order mark.
        with _create(out, "utf-8-sig" if as_csv else "utf-8") if out else nullcontext(sys.stdout) as file:
            (export.write_csv if as_csv else export.write_jsonl)(records, file)

    with_client(lambda client: client.db.read(write))


@commands.command()
def erase(run: str, name: As, roles: Roles = None) -> None:
    """Remove an ended run's content for good. Its audit chain and business keys stay."""
    with_client(lambda client: client.erase(run, by=person(name, roles)))
    print("Erased.")


def _create(path: Path, encoding: str) -> TextIO:
    try:
        return path.open("w", encoding=encoding, newline="")
    except OSError as error:
        raise Refused(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None
