"""What the `opa` program says about rules: their syntax trees, their errors and their tests' results."""

import asyncio
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from counterfoil.core.errors import SetupError
from counterfoil.core.values import Json, JsonObject
from counterfoil.policies.bundle import Bundle
from counterfoil.policies.problem import Problem
from counterfoil.policies.sources import Module, Sources, read_sources
from counterfoil.programs import find

_CONFIG = "[error | some error in data.rules.config_errors]"
_REMEMBERED = 64
_trees: dict[str, list[JsonObject]] = {}  # by revision


class Fraction(float):
    """A number written with a point or an exponent. How it was written matters to OPA."""

    def __init__(self, text: str) -> None:
        self.text = text


async def compile_rules(sources: Sources) -> tuple[list[JsonObject], list[Problem]]:
    """A syntax tree for each module of rules, if all parse, and what OPA itself finds wrong with them."""
    bundle = Bundle(sources)
    if remembered := _trees.get(bundle.revision):
        return remembered, []
    at_once = asyncio.Semaphore(8)

    async def parse(module: Module) -> Json:
        path = Path(folder, module.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(module.text.encode())
        async with at_once:
            return await _opa(folder, "parse", "--json-include=locations,-comments", module.name)

    with TemporaryDirectory() as folder:
        trees = await asyncio.gather(*map(parse, sources.rules))
        if errors := [error for tree in trees for error in tree.get("errors", ())]:
            return [], list(_errors(errors, sources))
        bundle.write(Path(folder, "b.tar.gz"), {})
        # Unlike `opa check`, this also finds data that collides with a rule.
        compiled = await _opa(folder, "eval", "--strict-builtin-errors", "--bundle", "b.tar.gz", _CONFIG)
    if "errors" in compiled:
        return trees, list(_errors(compiled["errors"], sources))
    if faults := compiled["result"][0]["expressions"][0]["value"]:
        fix = "Correct it in the policy folder's .json or .yaml file."
        return trees, [
            Problem(file="", line=0, code="bad-config", message=f"{it}.", fix=fix) for it in faults
        ]
    if len(_trees) >= _REMEMBERED:
        _trees.clear()
    _trees[bundle.revision] = trees
    return trees, []


async def run_rule_tests(folders: Sequence[Path]) -> list[Problem]:
    """Run the folders' `_test.rego` files beside the base policy. Each test that fails is a problem."""
    sources = await asyncio.to_thread(read_sources, folders)
    tests = {module.name: module.text for module in sources.modules if module.is_test}
    if sources.problems or not tests:
        return sources.problems
    with TemporaryDirectory() as folder:
        Bundle(sources).write(Path(folder, "b.tar.gz"), tests)
        compiled = await _opa(folder, "check", "--bundle", "b.tar.gz")
        if compiled:
            return list(_errors(compiled["errors"], sources))
        results = await _opa(folder, "test", "--timeout=60s", "--bundle", "b.tar.gz")
    return [
        Problem(
            file=sources.path_of(result["location"]["file"]),
            line=result["location"]["row"],
            code="test-failed",
            message=f"{result['name']} failed: {result.get('error', {}).get('message', 'it is not true')}.",
            fix="Correct the rule or the test.",
        )
        for result in results or ()
        if result.get("fail") or result.get("error")
    ]


async def _opa(folder: str, command: str, *arguments: str) -> Json:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        await find("opa"), command, "--format=json", *arguments, cwd=folder, stdout=pipe, stderr=pipe
    )
    try:
        out, err = await process.communicate()
    except asyncio.CancelledError:
        process.kill()
        await process.wait()
        raise
    if not (out or err or process.returncode):
        return None
    try:
        return json.loads(out or err, parse_float=Fraction)
    except ValueError:
        raise SetupError(f"`opa {command}` failed: {' '.join(err.decode().split())}") from None


def _errors(errors: list[JsonObject], sources: Sources) -> Iterator[Problem]:
    for error in errors:
        place = error.get("location") or {}
        in_data = error.get("code", "").startswith("eval_")  # only config_errors has been run
        yield Problem(
            file=sources.path_of(place.get("file", "")),
            line=place.get("row", 0),
            code="bad-config" if in_data else "does-not-compile",
            message=f"{' '.join(error['message'].split())}.",
            fix="Correct the data that it reads." if in_data else "Correct it; rules are written in Rego v1.",
        )
