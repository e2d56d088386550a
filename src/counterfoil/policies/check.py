"""The start-up check on users' rules, and the bundle of those that pass it."""

import asyncio
from collections.abc import Collection, Sequence
from pathlib import Path

from counterfoil.core.errors import SetupError
from counterfoil.core.values import JsonObject
from counterfoil.policies.bundle import Bundle
from counterfoil.policies.compiler import compile_rules
from counterfoil.policies.currencies import currency_problems
from counterfoil.policies.grammar import unknown_syntax
from counterfoil.policies.history import history_problems
from counterfoil.policies.lint import module_problems, rule_problems, stranded_in_tests
from counterfoil.policies.problem import Problem
from counterfoil.policies.reading import Program
from counterfoil.policies.shapes import Catalog
from counterfoil.policies.sources import Sources, read_sources
from counterfoil.policies.syntax import Rule, on_demand, package_of, usage_windows
from counterfoil.policies.typecheck import type_problems
from counterfoil.tools.tool import Tool

_MOST_SHOWN = 5


async def check_rules(
    tools: Sequence[Tool] | None, folders: Sequence[Path], *, agents: Collection[str] | None = None
) -> list[Problem]:
    """Everything that would stop a worker from starting. Tools or agents that are None go unchecked."""
    return (await _examine(Catalog(tools, agents), folders))[1]


async def checked_bundle(
    tools: Sequence[Tool] | None, folders: Sequence[Path], *, agents: Collection[str] | None = None
) -> Bundle:
    bundle, problems = await _examine(Catalog(tools, agents), folders)
    if problems:
        more = len(problems) - _MOST_SHOWN
        rest = [f"`counterfoil check` lists {more} more."] if more > 0 else []
        raise SetupError(" ".join([*map(str, problems[:_MOST_SHOWN]), *rest]))
    return bundle


async def build_bundle(
    tools: Sequence[Tool] | None, folders: Sequence[Path], out: Path, *, agents: Collection[str] | None = None
) -> str:
    """Write the bundle that an outside OPA serves, and return its revision."""
    bundle = await checked_bundle(tools, folders, agents=agents)
    try:
        bundle.write(out)
    except OSError as error:
        raise SetupError(f"Cannot write {out}: {error.strerror}. Name a file in a writable folder.") from None
    return bundle.revision


async def _examine(catalog: Catalog, folders: Sequence[Path]) -> tuple[Bundle, list[Problem]]:
    sources = await asyncio.to_thread(read_sources, folders)
    if sources.problems or not sources.rules:
        return Bundle(sources), sources.problems
    trees, problems = await compile_rules(sources)
    own_files = {module.path for module in sources.rules}
    if trees and not any(problem.file in own_files for problem in problems):
        found = await asyncio.to_thread(_judge, catalog, sources, trees)
        # A result of the wrong shape also breaks the base policy. Our own words for it are clearer.
        problems = found + [problem for problem in problems if not (found and problem.file)]
    packages = frozenset(package_of(tree)[0] for tree in trees)
    return Bundle(sources, usage_windows(trees), packages, on_demand(trees, sources.data)), sorted(
        set(problems)
    )


def _judge(catalog: Catalog, sources: Sources, trees: list[JsonObject]) -> list[Problem]:
    files = [(module.path, tree) for module, tree in zip(sources.rules, trees, strict=True)]
    if unreadable := [problem for file, tree in files for problem in unknown_syntax(file, tree)]:
        return unreadable
    rules = [Rule(file, tree, node) for file, tree in files for node in tree.get("rules", ())]
    program = Program(rules, sources.data)
    return [
        *(problem for file, tree in files for problem in module_problems(file, tree)),
        *stranded_in_tests(sources.modules),
        *rule_problems(program),
        *type_problems(program, catalog),
        *currency_problems(program, catalog),
        *history_problems(program, catalog, files),
    ]
