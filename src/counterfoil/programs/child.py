"""A child process that never outlives its parent, and that only its parent stops.

Each child joins the process group of a tiny guard, which reads from a pipe that only the parent holds
open. However the parent ends, the pipe closes and the guard kills the group. The group is not the
terminal's, so Ctrl-C reaches the parent alone, which can then shut down in order.
"""

import asyncio
import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import IO, Self

from counterfoil.core.errors import SetupError

_GUARD = ("/bin/sh", "-c", "trap '' HUP INT TERM; read -r _; kill -s KILL 0")
_TAIL_BYTES = 8192

_lifelines: set[IO[bytes]] = set()


def _drop_lifelines() -> None:
    for lifeline in _lifelines:
        lifeline.close()


# A fork, such as a multiprocessing pool in a tool, would otherwise hold the pipes open after we die.
os.register_at_fork(after_in_child=_drop_lifelines)


class Child:
    """A running program. It belongs to no thread or event loop: start it in one and stop it in another."""

    def __init__(self, argv: Sequence[str | Path], log: Path, env: Mapping[str, str] | None) -> None:
        self._log = log
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("ab") as output:
            self._log_start = output.tell()
            self._guard = subprocess.Popen(
                _GUARD, stdin=subprocess.PIPE, stdout=output, stderr=output, bufsize=0, process_group=0
            )
            assert self._guard.stdin is not None
            self._lifeline = self._guard.stdin
            _lifelines.add(self._lifeline)
            try:
                self._process = subprocess.Popen(
                    argv,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=env,
                    process_group=self._guard.pid,
                )
            except BaseException:
                self._end_group()
                raise
        self._exit: Future[int] = Future()
        self._exit.set_running_or_notify_cancel()  # so that a cancelled wait() cannot cancel it
        threading.Thread(target=self._reap, name=f"child-{self.pid}", daemon=True).start()

    @classmethod
    async def start(
        cls, argv: Sequence[str | Path], *, log: Path, env: Mapping[str, str] | None = None
    ) -> Self:
        """Run `argv`, appending its output to `log`. `env` replaces the environment when given."""
        try:
            return cls(argv, log, env)
        except OSError as error:
            raise SetupError(f"Could not start {argv[0]}: {error}.") from error

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def running(self) -> bool:
        return not self._exit.done()

    async def wait(self) -> int:
        """Wait for the program to end. Gives its exit code, or minus the signal that ended it."""
        return await asyncio.wrap_future(self._exit)

    async def stop(self, *, grace: float = 10, how: signal.Signals = signal.SIGTERM) -> int:
        """Ask the program to end, and kill it after `grace` seconds. Does nothing to one that has ended."""
        self._process.send_signal(how)
        try:
            async with asyncio.timeout(grace):
                return await self.wait()
        except TimeoutError:
            pass
        finally:
            self._process.kill()
        return await self.wait()

    def log_tail(self, lines: int = 20) -> str:
        """The last lines that the program wrote since this start."""
        with self._log.open("rb") as log:
            log.seek(max(self._log_start, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return "\n".join(log.read().decode(errors="replace").strip().splitlines()[-lines:])

    def _reap(self) -> None:
        code = self._process.wait()
        self._end_group()
        self._exit.set_result(code)

    def _end_group(self) -> None:
        self._lifeline.close()
        _lifelines.discard(self._lifeline)
        self._guard.wait()
