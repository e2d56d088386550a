"""The three ways to act. Each action takes its name from what it does, so the two cannot differ."""

import inspect
import shlex
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

from benchmarks.interfaces import surface
from counterfoil import Client

_DONE = (200, 201, 204, 302, 303)
_PATHS = {"starter": files("counterfoil.demo") / "starter" / "app.py", "here": Path(__file__).parent}


@dataclass(frozen=True)
class Action:
    way: str
    name: str  # as `surface` lists it
    label: str
    given: str | None  # a state that `Desk.given` knows
    perform: Callable[..., Awaitable[object]]
    reads: bool = False  # it changes nothing, so its repeats can share their state


def filled(value, values):
    """Text and mappings have their {names} filled in. A function picks from the values."""
    if isinstance(value, dict):
        return {name: filled(each, values) for name, each in value.items()}
    if isinstance(value, str):
        return value.format(**values)
    return value(values) if callable(value) else value


def method(given, name, *args, note="", reads=False, **keywords):
    async def perform(desk, values):
        owner, _, attribute = name.rpartition(".")
        target = desk.client.run(values["run_id"]) if owner else desk.client
        result = getattr(target, attribute)(
            *(filled(arg, values) for arg in args), **filled(keywords, values)
        )
        return [each async for each in result] if inspect.isasyncgen(result) else await result

    return Action("client", name, f"{name}, {note}" if note else name, given, perform, reads)


def opening(name):
    async def perform(desk, values):
        await (await getattr(Client, name)(desk.client.settings)).close()

    return Action("client", name, f"{name}, then close", None, perform, reads=True)


def words(line, values):
    return [word.format(**_PATHS, **values) for word in shlex.split(line)]


def command(given, line, *, note="", reads=False):
    async def perform(shell, values):
        return await shell.python("-m", "counterfoil", *words(line, values))

    name = surface.command_in(line)
    return Action("command", name, f"{name}, {note}" if note else name, given, perform, reads)


def request(given, line, body=None, *, who="operator", note="", once=False, key=None):
    """`body` goes as JSON to the API and the codec, and as a form to pages."""
    verb, address = line.split()

    async def perform(desk, values):
        path = address.format(**{name: quote(str(value), safe="") for name, value in values.items()})
        fields, headers = filled(body, values), filled({"idempotency-key": key} if key else {}, values)
        if verb == "GET" or path.startswith(("/api/", "/codec/")):
            content = {"json": fields}
        else:
            content = {"data": {"csrf": desk.csrf.get(who, ""), **(fields or {})}}
        reply = await desk.browsers[who].request(verb, path, headers=headers, **content)
        if reply.status_code not in _DONE or reply.headers.get("location", "").startswith("/sign-in?"):
            raise RuntimeError(f"{line} answered {reply.status_code}: {reply.text[-2000:]}")

    name = line.partition("?")[0]
    return Action(
        "HTTP", name, f"{name}, {note}" if note else name, given, perform, reads=verb == "GET" and not once
    )
