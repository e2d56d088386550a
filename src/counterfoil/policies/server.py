"""A supervised OPA. It serves one bundle for its whole life, and nobody can write to it."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from counterfoil.core.decision import PolicyFault
from counterfoil.core.errors import SetupError
from counterfoil.policies.bundle import Bundle
from counterfoil.policies.client import Opa
from counterfoil.programs import Child, find, free_port
from counterfoil.programs.ports import LOOPBACK

log = logging.getLogger("counterfoil.policy")

_START_SECONDS = 60
PING_SECONDS = 10.0
FROZEN_SECONDS = 20.0
_ACCESS = """package system.authz

default allow := false

allow if {
	input.identity == "%s"
	input.method == "POST"
	input.path[1] == "data"
	input.path[2] == "counterfoil"
}
"""


@asynccontextmanager
async def supervised(bundle: Bundle) -> AsyncIterator[Opa]:
    token = secrets.token_hex(24)
    with TemporaryDirectory(prefix="counterfoil-opa-") as folder:  # only its owner can read the token
        archive = Path(folder, "bundle.tar.gz")
        child: Child

        async def start() -> Child:
            archive.parent.mkdir(mode=0o700, exist_ok=True)  # old temporary files get swept away
            bundle.write(archive, {"access.rego": _ACCESS % token})
            return await _start(archive, opa)

        async def keep_alive() -> None:
            nonlocal child
            while True:
                cause = await _failure(child, opa)
                log.warning("opa_restarting", extra={"cause": cause})
                await child.stop(grace=0)
                try:
                    child = await start()
                except (SetupError, OSError) as error:
                    log.error("opa_restart_failed", extra={"cause": str(error)})
                    await asyncio.sleep(1)

        async with Opa("", token) as opa:
            child = await start()
            try:
                async with background(keep_alive()):
                    yield opa
            finally:
                await child.stop()


@asynccontextmanager
async def background(work: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    task = asyncio.create_task(work)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


async def _failure(child: Child, opa: Opa) -> str:
    """Wait until OPA has ended or has stopped answering, and say which."""
    while True:
        with suppress(TimeoutError):
            await asyncio.wait_for(child.wait(), PING_SECONDS)
            return child.log_tail()
        try:
            with suppress(PolicyFault):
                await asyncio.wait_for(opa.ask("about", {}), FROZEN_SECONDS)
        except TimeoutError:
            return f"It has not answered for {FROZEN_SECONDS:g} s."


async def _start(archive: Path, opa: Opa) -> Child:
    for _ in range(3):  # another program can take the port first
        address = f"{LOOPBACK}:{free_port()}"
        opa.move_to(f"http://{address}")
        argv = [
            *(str(await find("opa")), "run", "--server", "--addr", address, "--bundle", str(archive)),
            *("--authentication=token", "--authorization=basic", "--skip-version-check"),
            *("--log-level=error", "--optimize-store-for-read-speed", "--shutdown-grace-period=1"),
        ]
        # OPA's heap is tiny, so by default it spends much of its time collecting garbage.
        child = await Child.start(argv, log=archive.with_name("opa.log"), env={"GOGC": "400"})
        ready = False
        try:
            ready = await _answers(child, opa)
        finally:
            if not ready:
                await child.stop()
        if ready:
            return child
    raise SetupError(f"OPA did not start: {' '.join(child.log_tail().split())}")


async def _answers(child: Child, opa: Opa) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(_START_SECONDS):
            while child.running:
                with suppress(PolicyFault):
                    await opa.ask("about", {})
                    return True
                await asyncio.sleep(0.01)
    return False
