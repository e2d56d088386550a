"""What a scenario gives to the soak. To add one, put a module that defines `SCENARIO` in `scenarios/`."""

import importlib
import pkgutil
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from benchmarks.chaos import scenarios

POSTGRESQL, SQLITE = PHASES = ("PostgreSQL", "SQLite")


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """One kind of work. Workers import its module too, for the tools, agents and gateways.

    Every payment has a `ref` among its arguments. `soak.plan(tool, ref)` says that it is to be paid exactly
    once, and the judge holds the calls of the runs in `soak.runs` against the back end's books.
    """

    play: Callable  # async (soak, id, dice): do one piece of the work, such as a run, to its end
    weight: int = 1  # how often it is played, beside the others
    phases: Collection[str] = PHASES
    tools: Sequence = ()  # for the agent `payer`, which `soak.pay` starts
    agents: Sequence = ()
    gateways: Sequence = ()
    quirks: Mapping[str, Callable] = field(default_factory=dict)  # async (backend, request): answers `pay`
    asks: Collection[tuple[str, str]] = ()  # the (kind, tool) of items that may open; any other is a fault
    serve: Callable | None = None  # (backend, folder): an async context that gives variables for the workers
    check: Callable | None = None  # async (soak): once all is still, a sentence for each thing that is wrong


def discover():
    """Every scenario, by the name of its module."""
    names = (module.name for module in pkgutil.iter_modules(scenarios.__path__))
    return {name: importlib.import_module(f"{scenarios.__name__}.{name}").SCENARIO for name in names}
