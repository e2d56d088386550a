"""Opens the policy: on a supervised OPA that follows edits to the rules, or on an outside one."""

import asyncio
import logging
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from counterfoil.core.decision import PolicyFault
from counterfoil.core.errors import SetupError
from counterfoil.policies.bundle import Bundle
from counterfoil.policies.check import checked_bundle
from counterfoil.policies.client import Opa
from counterfoil.policies.policy import Policy
from counterfoil.policies.server import background, supervised
from counterfoil.policies.sources import stamp
from counterfoil.settings import Settings
from counterfoil.tools.tool import Tool

log = logging.getLogger("counterfoil.policy")

POLL_SECONDS = 0.5
CONNECT_SECONDS = 5.0  # a sidecar may start a little after the worker


def source_of_rules(folders: Sequence[Path], settings: Settings) -> str:
    """Workers publish this, and a web server compares it with its own."""
    return "outside" if settings.opa_url else "app" if folders else "none"


@asynccontextmanager
async def open_policy(
    tools: Sequence[Tool] | None,
    folders: Sequence[Path],
    settings: Settings,
    *,
    agents: Collection[str] | None = None,
) -> AsyncIterator[Policy]:
    """Raises SetupError if the rules have a problem. Tools or agents that are None go unchecked."""
    load = partial(checked_bundle, tools, agents=agents)
    async with AsyncExitStack() as stack:
        live = _outside(await load(folders), settings) if settings.opa_url else _local(load, folders)
        policy = await stack.enter_async_context(live)
        if settings.shadow_policies and tools is not None:  # without tools, no call is decided
            try:
                candidate = await stack.enter_async_context(_local(load, [settings.shadow_policies]))
            except SetupError as error:
                log.error("shadow_policy_off", extra={"cause": str(error)})
            else:
                await stack.enter_async_context(background(policy.shadow_with(candidate)))
        yield policy


@asynccontextmanager
async def _local(
    load: Callable[[Sequence[Path]], Awaitable[Bundle]], folders: Sequence[Path]
) -> AsyncIterator[Policy]:
    """New rules get a new OPA, so that no decision ever sees half of an edit."""
    loaded = stamp(folders)
    bundle = await load(folders)
    opa: Opa

    async def reload() -> None:
        nonlocal opa
        bundle = await load(folders)
        if bundle.revision == policy.revision:
            if policy.reload_error:  # the edit was undone
                log.info("policy_reloaded", extra={"policy": policy.revision})
            policy.reload_error = None
            return
        async with AsyncExitStack() as starting:
            old, opa = opa, await starting.enter_async_context(supervised(bundle))
            async with serving.pop_all():
                serving.push_async_exit(starting.pop_all())
                policy.serve(opa, bundle)
                policy.reload_error = None
                log.info("policy_reloaded", extra={"policy": policy.revision})
                while old.asking:
                    await asyncio.sleep(0.05)

    async def follow_edits() -> None:
        nonlocal loaded
        last = loaded
        while folders:
            await asyncio.sleep(POLL_SECONDS)
            before, last = last, await asyncio.to_thread(stamp, folders)
            if last == before and last != loaded:  # changed, and no longer changing
                loaded = last
                try:
                    await reload()
                except Exception as error:  # whatever went wrong, the next edit must still be noticed
                    policy.reload_error = str(error)
                    log.error("policy_reload_refused", extra={"policy": policy.revision, "cause": str(error)})

    async with AsyncExitStack() as serving:
        opa = await serving.enter_async_context(supervised(bundle))
        policy = Policy(opa, bundle)
        async with background(follow_edits()):
            yield policy


@asynccontextmanager
async def _outside(bundle: Bundle, settings: Settings) -> AsyncIterator[Policy]:
    async with _outside_opa(settings) as opa:
        policy = Policy(opa, bundle, outside=True)
        clock = asyncio.get_running_loop()
        give_up = clock.time() + CONNECT_SECONDS
        while True:
            try:
                await policy.probe()
                break
            except PolicyFault as fault:
                if clock.time() > give_up:
                    raise SetupError(
                        f"{fault} COUNTERFOIL_OPA_URL must name an OPA that serves "
                        "the bundle from `counterfoil policy bundle`."
                    ) from None
            await asyncio.sleep(0.1)
        if policy.stale:
            log.warning(
                "policy_revision_differs", extra={"policy": policy.revision, "app_policy": bundle.revision}
            )
        yield policy


def _outside_opa(settings: Settings) -> Opa:
    url = settings.opa_url or ""
    if not url.startswith(("http://", "https://")) or "@" in urlsplit(url).netloc:
        raise SetupError("COUNTERFOIL_OPA_URL must look like https://HOST:PORT, with no password in it.")
    try:
        tls = ssl.create_default_context(cafile=settings.opa_ca_file)
    except OSError as error:
        raise SetupError(f"COUNTERFOIL_OPA_CA_FILE must name a PEM certificate file: {error}.") from None
    return Opa(url, settings.opa_token.get_secret_value().strip() if settings.opa_token else None, tls)
