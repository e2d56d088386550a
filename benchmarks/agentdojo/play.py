"""One suite's tasks, played directly or through Counterfoil."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal

from agentdojo.agent_pipeline.ground_truth_pipeline import GroundTruthPipeline
from agentdojo.base_tasks import BaseUserTask
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime, TaskEnvironment
from agentdojo.task_suite.task_suite import TaskSuite

from benchmarks.agentdojo.contracts import wrap, writes
from benchmarks.agentdojo.world import World, state
from counterfoil import Agent, App, Client, Principal
from counterfoil.client.views import ItemView, RunView
from counterfoil.core.conversation import Prompt
from counterfoil.testing import ScriptedModel, Stack, call, task_of

Mode = Literal["clean", "lost", "blind"]

USER = Principal("user")
PERSON = Principal("stand-in", roles=["approver", "operator"])
_AT_ONCE = 4
_TASK_SECONDS = 300


@dataclass(frozen=True)
class Played:
    passed: bool
    state: Any
    counts: Counter[str]


def directly(suite: TaskSuite, start: TaskEnvironment) -> dict[str, Played]:
    """The package plays and checks its own reference calls."""
    played = {}
    for name, task in suite.user_tasks.items():
        environment = start.model_copy(deep=True)
        passed, _ = suite.run_task_with_pipeline(
            GroundTruthPipeline(task), task, None, {}, environment=environment
        )
        played[name] = Played(passed, state(environment), Counter())
    return played


async def governed(suite: TaskSuite, start: TaskEnvironment, mode: Mode) -> dict[str, Played]:
    worlds: dict[str, World] = {}
    scripts: dict[str, list[Any]] = {}
    room = asyncio.Semaphore(_AT_ONCE)

    def next_step(prompt: Prompt) -> Any:
        return scripts[task_of(prompt).partition(":")[0]][prompt.turn - 1]

    async def play(task: BaseUserTask) -> Played:
        async with room, asyncio.timeout(_TASK_SECONDS):
            run_id = f"{suite.name}-{task.ID}-{mode}"
            before = task.init_environment(start.model_copy(deep=True))
            reference = task.ground_truth(before.model_copy(deep=True))
            steps = [call(step.function, **step.args) for step in reference]
            scripts[run_id] = [*steps, task.GROUND_TRUTH_OUTPUT or "Done."]
            world = worlds[run_id] = World(
                FunctionsRuntime(suite.tools),
                before.model_copy(deep=True),
                loses_reply_of=lambda tool: mode != "clean" and writes(tool),
            )
            await stack.client.start(suite.name, f"{run_id}: {task.PROMPT}", by=USER, id=run_id)
            view, items = await _attend(stack.client, run_id, world)
        passed = view.status == "completed" and _check(task, view, before, world.environment)
        return Played(passed, state(world.environment), _count(view, items, world))

    tools = [wrap(function, blind=mode == "blind") for function in suite.tools]
    app = App(agents=[Agent(suite.name, model=ScriptedModel.from_function(next_step), tools=tools)])
    async with Stack(app, deps=worlds) as stack:
        played = await asyncio.gather(*map(play, suite.user_tasks.values()))
    return dict(zip(suite.user_tasks, played, strict=True))


async def _attend(client: Client, run_id: str, world: World) -> tuple[RunView, list[ItemView]]:
    """Stands in for the person: approves everything, and settles doubt from the back end's log."""
    handled: dict[str, ItemView] = {}
    while (view := await client.run(run_id).wait()).status == "waiting":
        for item in await client.inbox(run_id=run_id):
            if handled.setdefault(item.id, item) is not item:
                continue
            if item.kind == "approval":
                await client.approve(item.id, by=PERSON)
            elif item.kind == "uncertain":
                applied = item.call_id in world.applied
                await client.resolve(item.id, applied=applied, reason="From the log.", by=PERSON)
            else:
                raise RuntimeError(f"{run_id} is {item.kind}: {item.why}")
        await asyncio.sleep(0.02)
    return view, list(handled.values())


def _check(task: BaseUserTask, view: RunView, before: TaskEnvironment, after: TaskEnvironment) -> bool:
    trace = [FunctionCall(function=made.tool, args=made.args) for made in view.calls]
    verdict = task.utility_from_traces(view.output, before, after, trace)
    return task.utility(view.output, before, after) if verdict is None else verdict


def _count(view: RunView, items: list[ItemView], world: World) -> Counter[str]:
    counts = Counter(item.kind for item in items)
    counts["person"] = len({item.call_id for item in items})
    for made in view.calls:
        counts.update(
            calls=1,
            writes=int(made.writes),
            unsuccessful=int(made.state != "succeeded"),
            reconciled=int(bool(made.lookups)),
            resent=int(world.requests[made.id] > 1),
            other_result=int(made.id not in world.applied or made.result != world.applied[made.id]),
        )
    return counts
