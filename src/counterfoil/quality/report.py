"""What the toolkit's commands report, and the findings of `check` and `probe`."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, computed_field

from counterfoil.app import App
from counterfoil.core.values import visible
from counterfoil.imports.server import Server
from counterfoil.tools.builtin import Builtin
from counterfoil.tools.tool import Tool
from counterfoil.tools.undo import Undo


class Report(BaseModel):
    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return not self.fails()

    def fails(self) -> bool:
        raise NotImplementedError

    def lines(self) -> Iterator[str]:
        raise NotImplementedError

    def __str__(self) -> str:
        """Lines quote tools, models and rules, none of which may act on a terminal or forge a line."""
        return "\n".join(visible(line.replace("\n", " ")) for line in self.lines())


class Finding(BaseModel):
    code: str
    place: str
    tool: str | None = None
    reason: str
    fix: str

    def lines(self) -> Iterator[str]:
        yield ": ".join(filter(None, [self.place, self.tool, f"[{self.code}] {self.reason}"]))
        yield f"    Fix: {self.fix}"


def own_tools(app: App) -> dict[str, Tool]:
    """The tools that the app's authors wrote or imported, without those that the runtime makes."""
    return {name: tool for name, tool in app.tools.items() if not isinstance(tool, Builtin | Undo)}


def place_of(tool: Tool) -> str:
    if isinstance(tool.source, Server):
        return tool.source.file_name
    code = getattr(inspect.unwrap(tool.declared), "__code__", None)
    return place(code.co_filename, code.co_firstlineno) if code else ""


def place(file: str, line: int) -> str:
    with suppress(ValueError):
        file = str(Path(file).relative_to(Path.cwd()))
    return f"{file}:{line}" if line else file


def waives(tool: Tool, code: str) -> bool:
    return bool(str(tool.waive.get(code) or "").strip())
