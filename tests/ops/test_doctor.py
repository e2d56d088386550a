import json
import sqlite3
import subprocess
import sys
import tarfile

from counterfoil import Principal
from counterfoil.programs import free_port
from counterfoil.settings import Settings
from counterfoil.testing import Stack
from counterfoil.worker.doctor import examine
from tests.ops.kit import DEPLOY
from tests.support.bank import Bank, app_of, rules, until


async def problems(settings, app=None, **changes):
    findings = await examine(Settings(**(settings.model_dump() | changes)), app)
    return {each.check: each.message for each in findings if each.verdict in ("failed", "warning")}


async def test_doctor_passes_a_sound_deployment_and_names_the_fix_for_each_fault(tmp_path, monkeypatch):
    app = app_of([Bank().pay_tool()])
    async with Stack(app) as stack:
        settings = stack.settings

        async def sound():
            return {each.verdict for each in await examine(settings, app)} == {"ok"}

        await until(sound)
        operator = Principal("sre", roles=["operator"])
        await stack.client.hold("all", by=operator, reason="An incident.")
        assert "hold on all" in (await problems(settings))["holds"]
        await stack.client.release("all", by=operator)

        misspelt = rules(tmp_path, 'deny contains {"code": "no", "message": "No."} if input.args.cent > 1')
        found = await problems(
            settings,
            app_of([Bank().pay_tool()], policies=misspelt),
            secret="another-secret-0123",
            task_queue="idle",
        )
        assert found.keys() == {"secret", "policy", "pollers"}
        assert "COUNTERFOIL_OLD_SECRETS" in found["secret"]
        assert "cent" in found["policy"]
        assert "counterfoil worker APP" in found["pollers"]

        await stack.stop_worker()  # Temporal goes on listing it
        assert (await problems(settings)).keys() == {"pollers"}

        monkeypatch.setenv("TEMPORAL_NAMESPACE", "missing")
        monkeypatch.setattr("counterfoil.policies.engine.CONNECT_SECONDS", 0)
        sqlite3.connect(empty := tmp_path / "empty.db").close()
        found = await problems(
            settings, database_url=f"sqlite:///{empty}", opa_url=f"http://127.0.0.1:{free_port()}"
        )
        assert found.keys() == {"migrations", "opa", "temporal"}
        assert "counterfoil migrate" in found["migrations"]
        assert "COUNTERFOIL_OPA_URL" in found["opa"]
        assert "namespace create --namespace missing" in found["temporal"]


async def test_doctor_does_not_print_the_password_of_a_database_that_is_down(tmp_path, address):
    url = f"postgresql://app:canary-password@{address}/app"
    found = await problems(Settings(home=tmp_path, temporal_address=address, database_url=url))
    assert "COUNTERFOIL_DATABASE_URL" in found["database"]
    assert "canary" not in str(found)


def counterfoil(*words, **options):
    return subprocess.run(
        [sys.executable, "-m", "counterfoil", *words], capture_output=True, text=True, **options
    )


def test_where_nothing_is_deployed_doctor_fails_and_creates_nothing(tmp_path, address, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", address)
    done = counterfoil("doctor", "--json", cwd=tmp_path)
    failed = [each["check"] for each in json.loads(done.stdout) if each["verdict"] == "failed"]
    assert (done.returncode, failed) == (1, ["database", "temporal"])
    assert not list(tmp_path.iterdir())


def test_policy_bundle_writes_the_revision_that_it_names(tmp_path):
    done = counterfoil("policy", "bundle", DEPLOY / "app/app.py", cwd=tmp_path)
    with tarfile.open(tmp_path / "bundle.tar.gz") as bundle:
        revision = json.load(bundle.extractfile("/.manifest"))["revision"]
        assert any(name.endswith("limits.rego") for name in bundle.getnames())
    assert done.stdout == f"Wrote revision {revision} to bundle.tar.gz.\n"
