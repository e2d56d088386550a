"""`counterfoil check`, `probe`, `eval`, `backtest` and `explain`. A report that fails exits with 1."""

import sys
from contextlib import redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from counterfoil.cli.common import AppName, AsJson, print_json, with_client
from counterfoil.core.errors import Refused

if TYPE_CHECKING:
    from counterfoil.quality.report import Report

commands = typer.Typer()

_POLICIES = typer.Option("--policies", metavar="DIR", help="A folder of rules; repeat for more.")


@commands.command()
def check(app: AppName, as_json: AsJson = False) -> None:
    """Find faults in tools' names, descriptions, schemas and contracts, and in the rules."""
    import asyncio

    from counterfoil.app import load_app
    from counterfoil.quality.check import check

    with redirect_stdout(sys.stderr):  # what the app prints must not spoil the report
        report = asyncio.run(check(load_app(app)))
    _finish(report, as_json)


@commands.command()
def probe(
    app: AppName,
    tool: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Only this tool; repeat for more.")
    ] = None,
    examples: Annotated[
        int, typer.Option(min=1, max=10_000, help="Random inputs of each sort, a tool.")
    ] = 30,
    seed: Annotated[int, typer.Option(help="Another seed draws other inputs.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Call the real tools in the app's test environment: fuzz them, resend writes, try reconcilers."""
    import asyncio
    from tempfile import TemporaryDirectory

    from hypothesis.configuration import set_hypothesis_home_dir

    from counterfoil.app import app_in, load_module
    from counterfoil.quality.probe.run import probe

    with redirect_stdout(sys.stderr), TemporaryDirectory() as cache:
        set_hypothesis_home_dir(cache)
        module = load_module(app)
        loaded, environment = app_in(module, app), getattr(module, "probe", None)
        report = asyncio.run(probe(loaded, environment, only=tool or (), examples=examples, seed=seed))
    _finish(report, as_json)


@commands.command("eval")
def evaluate(
    app: Annotated[str | None, typer.Argument(metavar="APP", help="file.py or module:name.")] = None,
    cases: Annotated[Path | None, typer.Argument(metavar="CASES", help="A YAML file of cases.")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="In place of every agent's model.")
    ] = None,
    trials: Annotated[int, typer.Option(min=1, max=1000, help="How often to run each case.")] = 5,
    pass_rate: Annotated[float, typer.Option(min=0, max=1, help="The share that each case must pass.")] = 1,
    only: Annotated[str, typer.Option(metavar="TEXT", help="Only cases with this in their name.")] = "",
    max_turns: Annotated[int, typer.Option(min=1, help="The most turns in a trial.")] = 12,
    timeout: Annotated[
        float, typer.Option(min=1, metavar="SECONDS", help="The longest a trial takes.")
    ] = 300,
    jobs: Annotated[int, typer.Option(min=1, max=32, help="Trials at once.")] = 1,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write JUnit XML.")] = None,
    from_run: Annotated[str | None, typer.Option(metavar="RUN", help="Print this run as a case.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run cases against a model, with stubbed tools and the real gate."""
    if from_run and not cases:
        from counterfoil.quality.eval.from_run import as_yaml, case_from_run

        file = with_client(lambda client: case_from_run(client, from_run))
        if as_json:
            print_json(file)
        else:
            print(as_yaml(file), end="")
        return
    if from_run or not (app and cases):
        raise Refused("Give either APP and CASES, or --from-run RUN, which prints a case.")
    import asyncio

    from counterfoil.app import load_app
    from counterfoil.cli.screen.progress import progress_bar
    from counterfoil.quality.eval.run import evaluate

    if junit and junit.exists() and cases.exists() and junit.samefile(cases):
        raise Refused("--junit would overwrite the cases. Name another file.")
    with redirect_stdout(sys.stderr), progress_bar("Trials") as progress:
        work = evaluate(
            load_app(app),
            cases,
            model=model,
            trials=trials,
            pass_rate=pass_rate,
            only=only,
            max_turns=max_turns,
            timeout=timeout,
            jobs=jobs,
            progress=progress,
        )
        report = asyncio.run(work)
    try:
        _finish(report, as_json)  # first, so that a bad path does not lose trials that were paid for
    finally:
        if junit:
            _write(junit, report.junit())


@commands.command()
def backtest(
    app: AppName,
    policies: Annotated[list[Path], _POLICIES],
    since: Annotated[
        datetime | None, typer.Option(metavar="DATE", help="Only decisions from this time on, in UTC.")
    ] = None,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help="A kind of change, such as newly_denied, that passes."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List what other rules would have decided differently."""
    from counterfoil.app import load_app
    from counterfoil.cli.screen.progress import progress_bar
    from counterfoil.quality.backtest.run import backtest

    since = since and since.replace(tzinfo=UTC)
    with redirect_stdout(sys.stderr), progress_bar("Decisions") as progress:
        loaded = load_app(app)
        report = with_client(
            lambda client: backtest(
                client, loaded, policies, since=since, allow=allow or (), progress=progress
            )
        )
    _finish(report, as_json)


@commands.command()
def explain(
    call: Annotated[str, typer.Argument(metavar="CALL", help="A call's id, as `show` lists it.")],
    app: Annotated[
        str | None, typer.Option("--app", metavar="APP", help="The app whose rules decided.")
    ] = None,
    policies: Annotated[list[Path] | None, _POLICIES] = None,
    as_json: AsJson = False,
) -> None:
    """Say which rules decided a call, and on what facts."""
    from counterfoil.app import load_app
    from counterfoil.quality.backtest.explain import explain

    if app and policies:
        raise Refused("Give the rules with --app or with --policies, not both.")
    with redirect_stdout(sys.stderr):
        folders = load_app(app).policies if app else [folder.resolve() for folder in policies or ()]
    _finish(with_client(lambda client: explain(client, call, folders)), as_json)


def _finish(report: "Report", as_json: bool) -> None:
    if as_json:
        print_json(report)
    else:
        print(report)
    raise typer.Exit(0 if report.passed else 1)


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise Refused(f"Cannot write {path}: {error.strerror}. Choose another --junit.") from None
