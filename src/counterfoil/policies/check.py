"""The start-up check on users' rules."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from counterfoil.core.errors import SetupError
from counterfoil.policies.answers import ALL_WINDOWS
from counterfoil.policies.bundle import Bundle
from counterfoil.policies.sources import read_sources
from counterfoil.tools.tool import Tool


async def checked_bundle(tools: Sequence[Tool] | None, folders: Sequence[Path]) -> Bundle:
    sources = await asyncio.to_thread(read_sources, folders)
    for problem in sources.problems:
        raise SetupError(str(problem))
    return Bundle(sources, ALL_WINDOWS if sources.rules else frozenset())
