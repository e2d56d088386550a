"""Recorded histories replay under today's workflow code, as parked runs must after a deploy."""

import json
import re

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner
from temporalio.workflow import NondeterminismError

from counterfoil.core import wire
from counterfoil.workflows.agent_run import AgentRun
from counterfoil.workflows.schedule_tick import ScheduleTick
from counterfoil.workflows.session import Session
from tests.durability.record_histories import FOLDER, KINDS

FILES = sorted(FOLDER.glob("*/*.json"))


async def replay(path):
    recorded = json.loads(path.read_text())
    workflows = [AgentRun, ScheduleTick, Session]
    replayer = Replayer(workflows=workflows, workflow_runner=UnsandboxedWorkflowRunner())
    await replayer.replay_workflow(WorkflowHistory.from_json(recorded.pop("id"), recorded))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
async def test_a_recorded_history_replays(path):
    await replay(path)


async def test_replay_notices_a_workflow_that_has_changed(monkeypatch):
    monkeypatch.setattr(wire, "MODEL_TURN", "another step")
    with pytest.raises(NondeterminismError):
        await replay(FILES[0])


def test_the_histories_cover_every_kind_of_run_and_name_no_machine():
    assert {path.stem.rpartition("-")[0] for path in FILES} >= {kind.__name__ for kind in KINDS}
    text = "".join(path.read_text() for path in FILES)
    for event in ("CONTINUED_AS_NEW", "CANCELED", "FAILED", "COMPLETED", "SIGNALED"):
        assert f"EVENT_TYPE_WORKFLOW_EXECUTION_{event}" in text
    assert "CHILD_WORKFLOW_EXECUTION_COMPLETED" in text and "TIMER_FIRED" in text
    assert not re.search(r"\d@\w|\.py\b", text)
    assert any(path.stem == "rolled_over-2" for path in FILES), "The run is too short to roll over."
