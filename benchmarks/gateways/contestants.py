"""Each gateway, in an empty folder in front of the back end. All listen on loopback, and trace nothing."""

import asyncio
import os
import secrets
import shutil
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import httpx
import yaml

from benchmarks.environments import python_with
from counterfoil.programs import Child, free_port
from counterfoil.settings import Settings
from counterfoil.worker.dev_server import dev_server

HERE = Path(__file__).parent
_APP = """from counterfoil import App, Gateway, load_tools

app = App(gateways=[Gateway("records", tools=load_tools("records.yaml"))], policies="policies")
"""
_PROXY = """import sys
from fastmcp.server import create_proxy

proxy = create_proxy(sys.argv[1])
proxy.run("http", host="127.0.0.1", port=int(sys.argv[2]), show_banner=False, log_level="error")
"""
# What its tuning guide and its settings say costs time, switched off. Only its check of the token stays.
_CONTEXTFORGE_OFF = """
    rate_limiting_enabled rate_limiting_redis_enabled audit_trail_enabled permission_audit_enabled
    structured_logging_enabled structured_logging_database_enabled security_logging_enabled
    correlation_id_enabled performance_tracking_enabled token_usage_logging_enabled
    db_metrics_recording_enabled metrics_aggregation_enabled metrics_cleanup_enabled
    metrics_rollup_enabled observability_enabled otel_enable_observability enable_metrics plugins_enabled
    compression_enabled security_headers_enabled cors_enabled csrf_enabled llmchat_enabled
    client_disconnect_middleware_enabled mcpgateway_ui_enabled mcpgateway_a2a_enabled
    mcpgateway_catalog_enabled mcpgateway_tool_cancellation_enabled password_change_enforcement_enabled
"""


@dataclass(frozen=True)
class Endpoint:
    url: str
    headers: dict[str, str] = field(default_factory=dict)


def _environment(**settings):
    theirs = ("COUNTERFOIL_", "TEMPORAL_", "OTEL_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
    return inherited | {name.upper(): str(value) for name, value in settings.items()}


@asynccontextmanager
async def running(argv, folder, port=None, environment=None):
    """A program, from when it listens on the port."""
    log = folder / f"{secrets.token_hex(4)}.log"
    child = await Child.start(
        ["env", "-C", folder, *map(str, argv)], log=log, env=environment or _environment()
    )
    try:
        async with asyncio.timeout(300):
            while port and not await _listens(port):
                if not child.running:
                    sys.exit(f"{argv[0]} stopped: {child.log_tail(20)}")
                await asyncio.sleep(0.1)
        yield
    finally:
        await child.stop()


async def _listens(port):
    with suppress(httpx.TransportError):
        async with httpx.AsyncClient() as client:
            return bool(await client.get(f"http://127.0.0.1:{port}/"))
    return False


async def _output(argv, folder, environment):
    run = partial(subprocess.run, argv, cwd=folder, env=environment, capture_output=True, text=True)
    if (done := await asyncio.to_thread(run)).returncode:
        sys.exit(f"{argv[:4]} failed: {done.stderr[-2000:]}")
    return done.stdout.strip()


@asynccontextmanager
async def no_gateway(back_end, folder):
    yield Endpoint(back_end)


@asynccontextmanager
async def counterfoil(back_end, folder, *, together):
    """As in the quickstart, with no approval and one rule: in one process, or as `worker` and `serve`."""
    command, environment = [sys.executable, "-m", "counterfoil"], _environment()
    await _output(
        [*command, "import", "mcp", "--out", "records.yaml", "--url", back_end], folder, environment
    )
    contracts = yaml.safe_load((file := folder / "records.yaml").read_text())
    contracts["tools"]["record_put"] |= {"side_effect": "write", "approval": "never"}
    file.write_text(yaml.safe_dump(contracts))
    (folder / "app.py").write_text(_APP)
    shutil.copytree(HERE.parent / "peers/policies", folder / "policies")
    async with AsyncExitStack() as stack:
        if together:
            await stack.enter_async_context(running([*command, "dev", "app.py", "--port", "0"], folder))
            while not (url := Settings(home=folder / ".counterfoil").dev.web_url):
                await asyncio.sleep(0.1)
        else:
            temporal, port = (
                await stack.enter_async_context(dev_server(folder / "temporal", ui=False)),
                free_port(),
            )
            url, environment = f"http://127.0.0.1:{port}", _environment(temporal_address=temporal.address)
            await _output([*command, "migrate"], folder, environment)
            await stack.enter_async_context(
                running([*command, "worker", "app.py"], folder, None, environment)
            )
            serve = [*command, "serve", "app.py", "--port", port]
            await stack.enter_async_context(running(serve, folder, port, environment))
            while "No live worker" in await _doctor(command, folder, environment):
                await asyncio.sleep(0.1)
        token = await _output([*command, "token", "create", "--as", "ana"], folder, environment)
        yield Endpoint(f"{url}/mcp/records", {"authorization": f"Bearer {token.splitlines()[0]}"})


async def _doctor(command, folder, environment):
    run = partial(
        subprocess.run, [*command, "doctor"], cwd=folder, env=environment, capture_output=True, text=True
    )
    return (await asyncio.to_thread(run)).stdout


@asynccontextmanager
async def fastmcp_proxy(back_end, folder):
    python, port = python_with(HERE / "fastmcp.txt"), free_port()
    environment = _environment(fastmcp_check_for_updates="off", otel_sdk_disabled=True)
    async with running([python, "-c", _PROXY, back_end, port], folder, port, environment):
        yield Endpoint(f"http://127.0.0.1:{port}/mcp")


@asynccontextmanager
async def contextforge(back_end, folder, *, stateful):
    """With sessions it keeps its connections to the server, in one process. Without, it uses two."""
    python, port, secret = python_with(HERE / "contextforge.txt"), free_port(), secrets.token_urlsafe(48)
    environment = _environment(
        **dict.fromkeys(_CONTEXTFORGE_OFF.split(), False),
        **dict.fromkeys(
            ["platform_admin_password", "basic_auth_password", "default_user_password"], f"aA1!{secret}"
        ),
        jwt_secret_key=secret,
        auth_encryption_secret=secret[::-1],
        host="127.0.0.1",
        cache_type="memory",
        log_level="CRITICAL",
        disable_access_log=True,
        use_stateful_sessions=stateful,
        tool_rate_limit=10**9,
        ssrf_allow_localhost=True,
        otel_traces_exporter="none",
    )
    await _output([python, "-m", "mcpgateway.bootstrap_db"], folder, environment)
    serve = [python, "-m", "uvicorn", "mcpgateway.main:app", "--port", port, "--no-access-log"]
    async with running([*serve, "--workers", 1 if stateful else 2], folder, port, environment):
        mint = [
            python,
            "-m",
            "mcpgateway.utils.create_jwt_token",
            "--username",
            "admin@example.com",
            "--admin",
        ]
        token = (
            await _output([*mint, "--exp", "600", "--secret", secret], folder, environment)
        ).splitlines()[-1]
        url, headers = f"http://127.0.0.1:{port}", {"authorization": f"Bearer {token}"}
        async with httpx.AsyncClient(headers=headers, timeout=60) as client:
            server = {"name": "records", "url": back_end, "transport": "STREAMABLEHTTP"}
            if not (reply := await client.post(f"{url}/gateways", json=server)).is_success:
                sys.exit(f"ContextForge refused the server: {reply.text}")
        yield Endpoint(f"{url}/mcp/", headers)


CONTESTANTS = {
    "server": ("The server itself", no_gateway),
    "counterfoil": ("Counterfoil, `dev`", partial(counterfoil, together=True)),
    "counterfoil_apart": ("Counterfoil, `worker` and `serve`", partial(counterfoil, together=False)),
    "contextforge": ("ContextForge, stateless", partial(contextforge, stateful=False)),
    "contextforge_sessions": ("ContextForge, with sessions", partial(contextforge, stateful=True)),
    "fastmcp": ("FastMCP proxy, with no policy or record", fastmcp_proxy),
}
