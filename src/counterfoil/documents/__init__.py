"""Reading files that outsiders made: what each is, its text, and pictures of its pages.

The parsers run in a child process, with little time and memory and none of our environment. So a file that
hangs or crashes them costs only that process.
"""

import asyncio
import json
import logging
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from weakref import WeakKeyDictionary

from counterfoil.core.files import FILE_BYTES, File, Findings, in_megabytes

log = logging.getLogger(__name__)

_SECONDS = 90  # on a busy machine; the child limits its own processor time
_AT_ONCE = 3
_turns: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


@dataclass(frozen=True)
class Examined:
    file: File
    findings: Findings
    text: str = ""
    smaller_copy: bytes = b""  # of an image that providers would not take as it is


async def examine(file: File) -> Examined:
    """Find out what a file is, and extract its text. One that cannot be read has a `problem`."""
    if file.size > FILE_BYTES:
        return Examined(file, Findings(problem=f"It is over {in_megabytes(FILE_BYTES)}, so it was not kept."))
    if (output := await _run_reader(file.data, "examine")) is None:
        return Examined(file, Findings(problem="It is damaged, or takes too much time or memory to read."))
    line, _, smaller_copy = output.partition(b"\n")
    found = json.loads(line)
    return Examined(file, Findings.model_validate(found), found.get("text", ""), smaller_copy)


async def picture(data: bytes, page: int) -> bytes | None:
    """A JPEG of one page, from 1, of a PDF or an image. None if it cannot be drawn."""
    return await _run_reader(data, "draw", str(page))


async def _run_reader(data: bytes, *arguments: str) -> bytes | None:
    async with _turns.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(_AT_ONCE)):
        child = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", str(Path(__file__).with_name("reader.py")), *arguments),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,  # a parser's complaints may quote the file
            env={"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
            start_new_session=True,  # a Ctrl-C meant for the worker must not make a file unreadable
        )
        try:
            output, _ = await asyncio.wait_for(child.communicate(data), _SECONDS)
        except TimeoutError:
            return None
        finally:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()
    if child.returncode:
        log.warning("file_unreadable: its reader exited with %d", child.returncode)
        return None
    return output
