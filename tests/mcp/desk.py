"""A worker and its web servers on the real stack, in another thread."""

import asyncio
import json
import os
import re
import secrets
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from functools import partial
from pathlib import Path

import httpx2
from mcp import Client as McpClient
from mcp.client.streamable_http import streamable_http_client

from counterfoil import Client, Principal
from counterfoil.testing import Stack
from counterfoil.web import credentials
from counterfoil.web.server import dev_inbox
from tests.mcp import payments
from tests.support.bank import Bank, until

ROOT = Path(__file__).parents[2]


def http(**options):
    # Loading certificates takes longer than most tests, and nothing here speaks TLS.
    return httpx2.AsyncClient(timeout=60, trust_env=False, verify=False, **options)


@asynccontextmanager
async def connect(url, token, headers=None, **options):
    """The official Python client."""
    async with (
        http(headers={"authorization": f"Bearer {token}", **(headers or {})}) as web,
        McpClient(streamable_http_client(url, http_client=web), **options) as client,
    ):
        yield client


def told(result):
    """A result's JSON, once it is seen to be the same as text and as structure, and rightly marked."""
    [text] = result.content
    answer = json.loads(text.text)
    assert answer == result.structured_content
    assert result.is_error == (answer["status"] not in ("succeeded", "withdrawn"))
    assert not (result.is_error and "result" in answer)
    return answer


class Desk:
    """`url` holds a parked call for a moment, and `patient_url` for a minute."""

    def __init__(self, portal):
        self.portal, self.bank, self._process = portal, Bank(), None
        self.app = payments.build(self.bank)
        self.held = []  # the id that each request to `patient_url` was given

    @asynccontextmanager
    async def open(self, **settings):
        async with AsyncExitStack() as resources:
            enter = resources.enter_async_context
            self.stack = await enter(Stack(self.app, mcp_hold_seconds=0.05, **settings))
            self.client, policy = self.stack.client, self.stack.worker.runtime.policy
            patient = await enter(
                await Client.open(self.stack.settings.model_copy(update={"mcp_hold_seconds": 60}))
            )
            patient.submit = partial(self._note, patient.submit)
            self.site = (await enter(dev_inbox(self.client, policy, app=self.app))).url
            self.url = f"{self.site}/mcp/payments"
            self.patient_url = f"{(await enter(dev_inbox(patient, policy, app=self.app))).url}/mcp/payments"
            resources.callback(self.kill_other_server)
            yield self

    async def _note(self, submit, *args, **keywords):
        self.held.append(id := await submit(*args, **keywords))
        return id

    async def do(self, function, *args, **keywords):
        return await asyncio.wrap_future(self.portal.start_task_soon(partial(function, *args, **keywords)))

    async def token(self, who):
        return await self.do(
            self.client.db.write, lambda tx: credentials.issue_token(tx, who, timedelta(days=1))
        )

    async def clerk(self, *roles, **more):
        """Someone new, so that no test meets another's calls."""
        who = Principal(f"clerk-{secrets.token_hex(4)}", roles or ["clerk"], **more)
        return Clerk(self, who, await self.token(who))

    def other_server(self):
        """The address of `counterfoil serve` in a process of its own, which is started if there is none."""
        if self._process is None:
            settings = self.stack.settings
            variables = {
                "COUNTERFOIL_HOME": str(settings.home),
                "COUNTERFOIL_SECRET": settings.secret.get_secret_value(),
                "COUNTERFOIL_DATABASE_URL": settings.database_url.get_secret_value()
                if settings.database_url
                else "",
                "COUNTERFOIL_TASK_QUEUE": settings.task_queue,
                "COUNTERFOIL_TEMPORAL_ADDRESS": settings.temporal_address,
            }
            argv = [sys.executable, "-m", "counterfoil", "serve", "tests.mcp.payments:app", "--port", "0"]
            self._process = subprocess.Popen(
                argv, cwd=ROOT, env=os.environ | variables, stdout=subprocess.PIPE, text=True
            )
            self._port = re.search(r"listening on \S+:(\d+)", self._process.stdout.readline())[1]
        return f"http://127.0.0.1:{self._port}/mcp/payments"

    def kill_other_server(self):
        if process := self._process:
            with process:
                process.kill()
            self._process = None


class Clerk:
    def __init__(self, desk, who, token):
        self.desk, self.who, self.token = desk, who, token

    def connect(self, url=None, **options):
        return connect(url or self.desk.url, self.token, **options)

    async def call(self, tool, args, url=None, **options):
        """On a connection of its own."""
        async with self.connect(url, **options) as client:
            return told(await client.call_tool(tool, args))

    def payment(self, cents=100):
        return {"to": self.who.id, "cents": cents}

    @property
    def paid(self):
        """What the bank has paid for `payment`."""
        return [each["cents"] for each in self.desk.bank.payments if each["to"] == self.who.id]

    async def items(self):
        return [
            item for item in await self.desk.do(self.desk.client.inbox) if item.requester.id == self.who.id
        ]

    async def item(self):
        [item] = await until(self.items)
        return item

    async def decide(self, verb, by, **note):
        await self.desk.do(getattr(self.desk.client, verb), (await self.item()).id, by=by, **note)
