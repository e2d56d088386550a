"""Probing each of an app's tools."""

import asyncio
import os
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import nullcontext

from counterfoil.app import App
from counterfoil.core.errors import ContractError, Refused, SetupError
from counterfoil.core.lifecycle import REPEAT_SAFE
from counterfoil.core.redaction import Redactor
from counterfoil.core.values import plural
from counterfoil.policies.problem import suggest
from counterfoil.quality.probe import inputs
from counterfoil.quality.probe.bench import Bench, Fault
from counterfoil.quality.probe.codes import FIXES
from counterfoil.quality.probe.environment import TestEnvironment
from counterfoil.quality.probe.fuzzing import fuzz
from counterfoil.quality.probe.retries import lose_a_reply, overlap
from counterfoil.quality.probe.statements import read_the_statement
from counterfoil.quality.report import Finding, Report, own_tools, place_of, waives
from counterfoil.tools.arguments import InvalidArguments
from counterfoil.tools.tool import Tool

_IMPORTED = "it calls the server in its contract file. If that is a test server, say imported=True"


class ProbeReport(Report):
    findings: list[Finding]
    probed: dict[str, int]  # by tool: how many inputs were drawn for it
    skipped: dict[str, str]
    waived: int = 0

    def fails(self) -> bool:
        return bool(self.findings)

    def lines(self) -> Iterator[str]:
        for finding in self.findings:
            yield from finding.lines()
        for name, reason in self.skipped.items():
            yield f"Skipped {name}: {reason.rstrip('.')}."
        tried = f"{plural(len(self.probed), 'tool')} and {plural(sum(self.probed.values()), 'input')}"
        waived = f", {self.waived} waived" if self.waived else ""
        yield f"{tried}: {plural(len(self.findings), 'finding')}{waived}."


async def probe(
    app: App,
    environment: TestEnvironment | None,
    *,
    only: Collection[str] = (),
    examples: int = 30,
    seed: int = 0,
) -> ProbeReport:
    if not isinstance(environment, TestEnvironment):
        raise Refused(
            "probe calls the real tools, so it needs a test back end. Beside `app`, declare "
            "probe = TestEnvironment(lifespan=..., effects=..., samples=...), from counterfoil.testing."
        )
    tools = own_tools(app)
    counters = () if callable(environment.effects) else environment.effects
    for name in (*only, *environment.samples, *environment.twins, *environment.skip, *counters):
        if name not in tools:  # a misspelt name in skip= would have the tool called
            raise ContractError(f"The app has no tool {name} to probe. {suggest(name, tools)}")
    report, redact = ProbeReport(findings=[], probed={}, skipped={}), Redactor(os.environ)
    for tool in (tool for tool in tools.values() if not only or tool.name in only):
        if tool.name in environment.skip or (tool.source and not environment.imported):
            report.skipped[tool.name] = environment.skip.get(tool.name, _IMPORTED)
            continue
        first: dict[str, str] = {}
        try:
            async for code, reason in _faults(tool, environment, app, report, examples, seed):
                first.setdefault(code, redact(reason))
        except InvalidArguments as error:
            first["sample-fails"] = f"Its sample or twin is refused: {error}"
        for code, reason in first.items():
            if waives(tool, code):
                report.waived += 1
            else:
                where = place_of(tool)
                report.findings += [
                    Finding(code=code, place=where, tool=tool.name, reason=reason, fix=FIXES[code])
                ]
    if not report.probed:
        why = next((f" {name} is skipped: {reason}." for name, reason in report.skipped.items()), "")
        raise Refused(f"There is no tool to probe.{why}")
    return report


async def _faults(
    tool: Tool, environment: TestEnvironment, app: App, report: ProbeReport, examples: int, seed: int
) -> AsyncIterator[Fault]:
    sample = environment.samples.get(tool.name)
    report.probed[tool.name] = 0
    async with tool.source.connect() if tool.source else nullcontext():
        if tool.source and (held := await tool.source.hold(tool.name)):
            raise SetupError(held)
        tests = [lose_a_reply, overlap] if tool.contract.retry in REPEAT_SAFE else [lose_a_reply]
        tests += [read_the_statement] if "statement" in tool.hooks else []
        for test in tests if tool.contract.writes else ():
            async with environment.lifespan() as deps:
                bench = Bench(tool, environment, deps)
                if sample is None or bench.counter is None:
                    lacking = "sample" if sample is None else "effect counter"
                    yield "not-probed", f"It is a write with no {lacking}, so its retries were not tried."
                    break
                async for fault in test(bench, await bench.arguments(sample)):
                    yield fault
        async with environment.lifespan() as deps:
            bench = Bench(tool, environment, deps)
            base = None if sample is None else await bench.arguments(sample)
            try:
                drawn = await asyncio.to_thread(inputs.draw, tool.arguments.schema, base, examples, seed)
            except inputs.UNSUPPORTED as error:
                yield "not-probed", f"Hypothesis cannot draw from its schema: {error!s:.200}"
                return
            report.probed[tool.name] = len(drawn)
            async for fault in fuzz(bench, drawn, app.tools):
                yield fault
            if not tool.contract.writes and not await bench.answers_any([base] if base else drawn):
                if base:
                    yield "sample-fails", "Its sample is turned down, so only its errors were tried."
                else:
                    yield "not-probed", "It turned down every input, so only its errors were tried."
