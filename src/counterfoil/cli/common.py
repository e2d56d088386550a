"""Options and habits that the commands share."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

if TYPE_CHECKING:
    from counterfoil.client import Client
    from counterfoil.core.principal import Principal

T = TypeVar("T")

AppName = Annotated[str, typer.Argument(metavar="APP", help="file.py, whose `app` is taken, or module:name.")]
As = Annotated[str, typer.Option("--as", metavar="NAME", help="Who is acting.")]
Roles = Annotated[
    list[str] | None, typer.Option("--role", metavar="ROLE", help="A role of theirs; repeat for more.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def person(name: str, roles: list[str] | None) -> "Principal":
    from counterfoil.core.principal import Principal

    return Principal(name, roles or ())


def with_client(work: Callable[["Client"], Awaitable[T]]) -> T:
    import asyncio

    from counterfoil.client import Client

    async def run() -> T:
        async with await Client.open() as client:
            return await work(client)

    return asyncio.run(run())


def print_json(value: Any) -> None:
    """In ASCII, so that no character in it can act on a terminal."""
    from pydantic_core import to_json

    print(to_json(value, indent=2, ensure_ascii=True).decode())
