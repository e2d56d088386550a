"""Pass rates, which tool was mistaken for which, and JUnit."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from xml.etree import ElementTree

from pydantic import BaseModel, computed_field

from counterfoil.core.values import plural, visible
from counterfoil.quality.eval.cases import Kind
from counterfoil.quality.report import Report


class TrialResult(BaseModel):
    fault: str | None
    chose: str  # its first call
    calls: list[str]
    repeated: bool | None  # whether it met the case's error with the same call again
    tokens: int
    seconds: float


class CaseResult(BaseModel):
    name: str
    kind: Kind
    expected: str | None  # the first call that is right, for the kinds that have one
    error: str | None
    trials: list[TrialResult]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passes(self) -> int:
        return sum(trial.fault is None for trial in self.trials)

    @property
    def faults(self) -> list[str]:
        counts = Counter(trial.fault for trial in self.trials if trial.fault)
        return [f"{count} x {fault}" for fault, count in counts.most_common()]


class Rate(BaseModel):
    count: int = 0
    of: int = 0

    def __str__(self) -> str:
        return f"{self.count}/{self.of}"


class Mistake(BaseModel):
    expected: str
    chosen: str
    trials: int


class Ambiguity(BaseModel):
    tools: tuple[str, str]
    splits: dict[str, tuple[int, int]]  # by case: the trials that chose each


class EvalReport(Report):
    pass_rate: float  # that each case must reach
    cases: list[CaseResult]

    def falls_short(self, case: CaseResult) -> bool:
        return case.passes / len(case.trials) < self.pass_rate

    def fails(self) -> bool:
        return any(map(self.falls_short, self.cases))

    @computed_field  # type: ignore[prop-decorator]
    @property
    def kinds(self) -> dict[str, Rate]:
        rates: defaultdict[str, Rate] = defaultdict(Rate)
        for case in self.cases:
            rates[case.kind].count += case.passes
            rates[case.kind].of += len(case.trials)
        return dict(rates)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def mistaken(self) -> list[Mistake]:
        pairs = Counter((c.expected, trial.chose) for c in self.cases if c.expected for trial in c.trials)
        return [Mistake(expected=a, chosen=b, trials=n) for (a, b), n in pairs.most_common() if a != b]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ambiguous(self) -> list[Ambiguity]:
        """Pairs of tools between which the trials of one request were split."""
        splits: defaultdict[tuple[str, str], dict[str, tuple[int, int]]] = defaultdict(dict)
        for case in (case for case in self.cases if case.kind == "choice"):
            chosen = Counter(trial.chose for trial in case.trials if trial.calls)
            for one, other in combinations(sorted(chosen), 2):
                splits[one, other][case.name] = chosen[one], chosen[other]
        return [Ambiguity(tools=tools, splits=cases) for tools, cases in splits.items()]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def repeated(self) -> dict[str, Rate]:
        """By error code: of the trials that met it, those that made the same call again."""
        rates: defaultdict[str, Rate] = defaultdict(Rate)
        for case in self.cases:
            for trial in (trial for trial in case.trials if trial.repeated is not None):
                rates[str(case.error)].count += bool(trial.repeated)
                rates[str(case.error)].of += 1
        return dict(rates)

    def lines(self) -> Iterator[str]:
        for case in self.cases:
            verdict = "FAIL" if self.falls_short(case) else "ok"
            yield f"{verdict:<5}{case.passes}/{len(case.trials)}  {case.kind:<13}{case.name}"
            yield from (f"         {fault}" for fault in case.faults[:3])
        yield from _table(("Kind", "Passed"), [(kind, str(rate)) for kind, rate in self.kinds.items()])
        mistakes = [(each.expected, each.chosen, str(each.trials)) for each in self.mistaken]
        yield from _table(("Right tool", "Chosen instead", "Trials"), mistakes)
        splits = [
            (" / ".join(pair.tools), f"{one}:{other}", case)
            for pair in self.ambiguous
            for case, (one, other) in pair.splits.items()
        ]
        yield from _table(("Ambiguous pair", "Split", "Case"), splits)
        yield from _table(("Error", "Same call again"), [(c, str(rate)) for c, rate in self.repeated.items()])
        yield ""
        yield f"{plural(len(self.cases), 'case')}, {sum(map(self.falls_short, self.cases))} failed."

    def junit(self) -> bytes:
        root = ElementTree.Element("testsuites")
        totals = {"tests": str(len(self.cases)), "failures": str(sum(map(self.falls_short, self.cases)))}
        suite = ElementTree.SubElement(root, "testsuite", totals, name="counterfoil eval", errors="0")
        for case in self.cases:
            seconds = f"{sum(trial.seconds for trial in case.trials):.3f}"
            test = ElementTree.SubElement(suite, "testcase", classname=case.kind, time=seconds)
            test.set("name", visible(case.name))  # XML cannot hold control characters
            if self.falls_short(case):
                message = f"{case.passes} of {len(case.trials)} trials passed"
                ElementTree.SubElement(test, "failure", message=message).text = visible(
                    "\n".join(case.faults)
                )
        ElementTree.indent(root)
        return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True))


def _table(header: tuple[str, ...], rows: Sequence[tuple[str, ...]]) -> Iterator[str]:
    if rows:
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        yield ""
        for row in (header, *rows):
            yield "  ".join(map(str.ljust, row, widths)).rstrip()
