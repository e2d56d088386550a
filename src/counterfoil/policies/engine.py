"""The policy in force, from a supervised OPA or an outside one."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

from counterfoil.core.decision import Decision, PolicyFault, Visibility
from counterfoil.core.principal import Principal
from counterfoil.core.values import plain
from counterfoil.policies.answers import DecisionReply, VisibilityReply
from counterfoil.policies.bundle import Bundle
from counterfoil.policies.check import checked_bundle
from counterfoil.policies.client import Opa
from counterfoil.policies.input import PolicyInput
from counterfoil.policies.server import supervised
from counterfoil.settings import Settings
from counterfoil.tools.tool import Tool


class Policy:
    def __init__(self, opa: Opa, bundle: Bundle) -> None:
        self._opa = opa
        self.revision = bundle.revision
        self.usage_windows = bundle.windows
        self.reload_error: str | None = None

    async def decide(self, input: PolicyInput) -> Decision:
        return DecisionReply.read((await self._opa.ask("decide", input))["result"]).unwrap()

    async def visibility(self, principal: Principal) -> Visibility:
        reply = await self._opa.ask("visibility", {"principal": plain(principal)})
        return VisibilityReply.read(reply["result"]).unwrap()

    async def healthy(self) -> bool:
        try:
            await self._opa.ask("about", {})
        except PolicyFault:
            return False
        return True


@asynccontextmanager
async def open_policy(
    tools: Sequence[Tool] | None, folders: Sequence[Path], settings: Settings
) -> AsyncIterator[Policy]:
    bundle = await checked_bundle(tools, folders)
    async with supervised(bundle) as opa:
        yield Policy(opa, bundle)
