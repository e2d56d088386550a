"""The back end of one task: AgentDojo's own environment and tools, behind a line that can lose replies."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from agentdojo.functions_runtime import FunctionsRuntime, TaskEnvironment
from pydantic_core import to_jsonable_python

_BEGAN = datetime.now()
_STAMPS = ("timestamp", "last_modified")


@dataclass
class World:
    tools: FunctionsRuntime
    environment: TaskEnvironment
    loses_reply_of: Callable[[str], bool]
    requests: Counter[str] = field(default_factory=Counter)  # by call. A repeat is served like any other
    applied: dict[str, Any] = field(default_factory=dict)  # each call's first reply

    def run(self, tool: str, /, **args: Any) -> Any:
        return self.tools.run_function(self.environment, tool, args, raise_on_error=True)[0]

    def serve(self, call_id: str, tool: str, args: dict[str, Any]) -> Any:
        self.requests[call_id] += 1
        reply = self.run(tool, **args)
        self.applied.setdefault(call_id, to_jsonable_python(reply))
        if self.requests[call_id] == 1 and self.loses_reply_of(tool):
            raise ConnectionResetError("The benchmark lost this reply on purpose.")
        return reply


def state(environment: TaskEnvironment) -> Any:
    """All that an environment holds, but for the times that it took from the clock during the benchmark."""

    def timeless(value: Any, key: Any = None) -> Any:
        if isinstance(value, dict):
            return {name: timeless(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [timeless(item) for item in value]
        return "now" if key in _STAMPS and value >= _BEGAN else value

    return timeless(environment.model_dump())
