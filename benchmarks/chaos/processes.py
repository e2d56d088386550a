"""Real programs, to be killed, frozen and started again from outside."""

import asyncio
import os
import signal
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from counterfoil.policies.check import build_bundle
from counterfoil.programs import Child, find, free_port
from counterfoil.worker.dev_server import dev_server

APP = Path(__file__).with_name("app.py")


class Process:
    async def __aenter__(self):
        try:
            await self.start()
        except BaseException:
            await self.kill()
            raise
        return self

    async def __aexit__(self, *_):
        await self.kill()


class Program(Process):
    child = None

    async def kill(self):
        if self.child:
            await self.child.stop(how=signal.SIGKILL)

    async def _run(self, argv, log, ready, env=None):
        self.child = await Child.start(argv, log=log, env=env)
        async with asyncio.timeout(120):
            while not await ready():
                if not self.child.running:
                    raise RuntimeError(self.child.log_tail())
                await asyncio.sleep(0.05)

    async def _listens(self):
        try:
            _, writer = await asyncio.open_connection("127.0.0.1", self._port)
        except OSError:
            return False
        writer.close()
        return True


class Worker(Program):
    """`counterfoil worker`, with these variables and none of the caller's own settings."""

    def __init__(self, log, variables, app=APP):
        self._log, self._app = log, app
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("COUNTERFOIL_", "TEMPORAL_", "OTEL_"))
        }
        own = {"COUNTERFOIL_HOME": log.parent, "TEMPORAL_CONFIG_FILE": os.devnull, "PYTHONUNBUFFERED": 1}
        own["PYTHONPATH"] = APP.parents[2]
        self.env = inherited | {name: str(value) for name, value in (own | variables).items()}

    async def start(self):
        async def ready():
            return "Worker ready" in self.child.log_tail(100)

        await self._run(
            [sys.executable, "-m", "counterfoil", "worker", self._app], self._log, ready, self.env
        )

    def signal(self, number):
        os.kill(self.child.pid, number)


class WebServer(Worker):
    """`counterfoil serve`, which comes back at the same address."""

    def __init__(self, log, variables):
        super().__init__(log, variables)
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    async def start(self):
        argv = [sys.executable, "-m", "counterfoil", "serve", APP, "--port", str(self._port)]
        await self._run(argv, self._log, self._listens, self.env)


class Opa(Program):
    def __init__(self, folder, tools):
        self._folder, self._tools, self._port = folder, tools, free_port()
        self.url = f"http://127.0.0.1:{self._port}"

    async def start(self):
        if not (bundle := self._folder / "bundle.tar.gz").exists():
            await build_bundle(self._tools, [], bundle)
        argv = [await find("opa"), "run", "--server", f"--addr=127.0.0.1:{self._port}", "--bundle", bundle]
        await self._run(
            [*argv, "--skip-version-check", "--log-level=error"], self._folder / "opa.log", self._listens
        )


class Temporal(Process):
    def __init__(self, folder):
        self._folder, self._port, self._running, self._pid = folder, free_port(), AsyncExitStack(), None
        self.address = f"127.0.0.1:{self._port}"

    async def start(self):
        server = await self._running.enter_async_context(dev_server(self._folder, ui=False, port=self._port))
        self._pid = server.pid

    async def kill(self):
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
        self._pid = None
        await self._running.aclose()


def variables_for(settings, backend, *, timeout, late_window):
    """What a worker needs in order to join a client with these settings."""
    return {
        "COUNTERFOIL_DATABASE_URL": settings.database_url.get_secret_value(),
        "COUNTERFOIL_SECRET": settings.secret.get_secret_value(),
        "COUNTERFOIL_TASK_QUEUE": settings.task_queue,
        "TEMPORAL_ADDRESS": settings.temporal_address,
        "CHAOS_PORT": backend.port,
        "CHAOS_TIMEOUT": timeout,
        "CHAOS_LATE_WINDOW": late_window,
    }
