"""The Compose file's services as plain processes: its commands, settings, health checks and order.

Only hosts, ports and paths are changed. PostgreSQL is the tests' own, and Grafana is not run.
"""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from counterfoil import Client
from counterfoil.programs import find, free_port
from counterfoil.settings import Settings
from tests.ops.kit import DEPLOY, alerts, compose_config, dashboard_queries
from tests.support.bank import ANA, BO, until
from tests.support.needs import needs
from tests.support.running import next_item


class Topology(ExitStack):
    def __init__(self, services, root, database_url, programs):
        super().__init__()
        self.services, self.root, self.database_url, self.processes = services, root, database_url, {}
        self.ports = {port: free_port() for port in (7233, 8233, 8181, 9464, 8400, 9090)}
        folders = [Path(sys.executable).parent, *(program.parent for program in programs)]
        self.path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
        shutil.copytree(DEPLOY / "app", root / "app")
        shutil.copytree(DEPLOY / "opa", root / "policy/access")
        shutil.copytree(DEPLOY / "prometheus", root / "etc/prometheus")
        (root / "home/temporal").mkdir(parents=True)
        config = root / "etc/prometheus/prometheus.yml"
        config.write_text(self.here(config.read_text()).replace("15s", "1s"))

    def here(self, text):
        if text.startswith("postgresql://"):
            return self.database_url
        text = re.sub(r"(^|[= ])(/policy|/home|/etc|/prometheus)", rf"\1{self.root}\2", text)
        text = re.sub(r"\b(temporal|opa|worker):(?=\d)", "127.0.0.1:", text).replace("0.0.0.0", "127.0.0.1")
        return re.sub(r"(?<=[:=])\d{4}\b", lambda port: str(self.ports.get(int(port[0]), port[0])), text)

    def environment(self, name):
        given = {key: self.here(value) for key, value in self.services[name].get("environment", {}).items()}
        return given | {
            "PATH": self.path,
            "HOME": str(self.root),
            "COUNTERFOIL_HOME": str(self.root / "state"),
        }

    def spawn(self, name, command, log, **more):
        output = self.enter_context((self.root / f"{log}.log").open("w"))
        process = subprocess.Popen(
            list(map(self.here, command)),
            cwd=self.root / "app",
            env=self.environment(name) | more,
            stdout=output,
            stderr=output,
        )
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def start(self, name, **more):
        service = self.services[name]
        self.processes[name] = self.spawn(
            name, (service.get("entrypoint") or []) + service["command"], name, **more
        )

    async def run(self, name, command):
        """As `docker compose exec` would. Gives the exit code."""
        return await asyncio.to_thread(self.spawn(name, command, "exec").wait)

    async def healthy(self, name):
        while await self.run(name, self.services[name]["healthcheck"]["test"][1:]):
            assert self.processes[name].poll() is None, self.log(name)
            await asyncio.sleep(0.5)

    def log(self, name):
        return (self.root / f"{name}.log").read_text()


@pytest.fixture
async def collector():
    """Stands for an OpenTelemetry collector. Gives its URL and the names of the spans that it has had."""
    names, port = [], free_port()

    async def receive(request):
        for resource in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            names.extend(span.name for scope in resource.scope_spans for span in scope.spans)
        return web.Response()

    app = web.Application()
    app.router.add_post("/v1/traces", receive)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    yield f"http://127.0.0.1:{port}", names
    await runner.cleanup()


async def test_the_compose_topology_takes_a_run_through_an_approval(tmp_path, postgres_url, collector):
    programs = [await find("opa"), await find("temporal"), needs("prometheus")]
    services = (await compose_config())["services"]
    build_step = re.search(r"^RUN (counterfoil .*)", (DEPLOY / "Dockerfile").read_text(), re.M)[1]
    with Topology(services, tmp_path, postgres_url, programs) as up:
        for name in ("temporal", "migrate", "prometheus"):
            up.start(name)
        assert await up.run("temporal", build_step.split()) == 0, up.log("exec")
        up.start("opa")
        assert await asyncio.to_thread(up.processes["migrate"].wait) == 0, up.log("migrate")
        await up.healthy("temporal")
        await up.healthy("opa")
        up.start("worker", OTEL_EXPORTER_OTLP_ENDPOINT=collector[0])
        up.start("web")
        await up.healthy("worker")
        await up.healthy("web")

        env = up.environment("worker")
        settings = Settings(
            database_url=postgres_url,
            secret=env["COUNTERFOIL_SECRET"],
            temporal_address=env["TEMPORAL_ADDRESS"],
        )
        async with await Client.connect(settings) as client:
            run = await client.start("smoke-test", "Go.", by=ANA)
            await client.approve((await next_item(run)).id, by=BO)
            assert (await run.result()).output == "The deployment works."
        assert await up.run("worker", ["counterfoil", "doctor", "app.py", "--json"]) == 0, up.log("exec")
        assert {finding["verdict"] for finding in json.loads(up.log("exec"))} == {"ok"}

        async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
            opa, token = (
                env["COUNTERFOIL_OPA_URL"],
                {"Authorization": f"Bearer {env['COUNTERFOIL_OPA_TOKEN']}"},
            )
            assert (await http.post(f"{opa}/v1/data/counterfoil/about")).status_code == 401
            assert (
                await http.put(f"{opa}/v1/policies/x", headers=token, content="package x")
            ).status_code == 401
            assert (await http.get(f"http://127.0.0.1:{up.ports[8400]}/runs/{run.id}")).status_code in (
                303,
                401,
            )
            await check_prometheus(http, f"http://127.0.0.1:{up.ports[9090]}/api/v1")

        up.processes["worker"].terminate()
        assert await asyncio.to_thread(up.processes["worker"].wait) == 0, up.log("worker")
        events = [json.loads(line)["event"] for line in up.log("worker").splitlines() if line.startswith("{")]
    assert {"item_opened", "call_ended", "run_ended"} <= set(events)
    assert {"invoke_agent smoke-test", "execute_tool pretend_to_pay"} <= set(collector[1])


async def check_prometheus(http, api):
    async def ask(query):
        return (
            (await http.get(f"{api}/query", params={"query": query}))
            .raise_for_status()
            .json()["data"]["result"]
        )

    async def has_scraped_the_call():
        with suppress(httpx.HTTPError):
            return await ask('counterfoil_calls_total{tool="pretend_to_pay",code="ok"} == 1')

    await until(has_scraped_the_call)
    answers = [await ask(query.replace("$__rate_interval", "1m")) for query in dashboard_queries()]
    assert [answer[0]["value"][1] for answer in answers[:3]] == ["1", "0", "0"]  # workers, outages, uncertain
    loaded = (await http.get(f"{api}/rules")).json()["data"]["groups"][0]["rules"]
    assert len(loaded) == len(alerts())
