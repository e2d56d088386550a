from temporalio.api.common.v1 import Payload, Payloads, WorkflowExecution
from temporalio.api.workflowservice.v1 import SignalWorkflowExecutionRequest
from temporalio.client import Client

from counterfoil import Budget
from counterfoil.client.encryption import Codec
from counterfoil.core.keys import Keyring
from counterfoil.testing import Stack
from tests.ops.kit import attributes_of, closed, details_of, events_of, history_bytes
from tests.support.bank import ANA, BO, Bank, app_of, pay, until
from tests.support.running import next_item, parked

OLD, NEW = "the-old-secret-0123456789", "the-new-secret-0123456789"
PAYLOAD = Payload(metadata={"encoding": b"json/plain"}, data=b'"hello"')


async def test_only_a_keyring_with_the_secret_decrypts_and_only_what_is_intact():
    sealed, again = await Codec(Keyring(OLD)).encode([PAYLOAD, PAYLOAD])
    assert b"hello" not in sealed.SerializeToString()
    assert sealed.data != again.data
    assert await Codec(Keyring(NEW, [OLD])).decode([sealed, PAYLOAD]) == [PAYLOAD, PAYLOAD]
    again.data = again.data[:-1] + bytes([again.data[-1] ^ 1])
    cut = Payload(metadata=sealed.metadata, data=b"x")
    unread = [
        *await Codec(Keyring(NEW)).decode([sealed]),
        *await Codec(Keyring(OLD)).decode([again, cut]),
    ]
    assert all(b"does not decrypt" in payload.data for payload in unread)


async def test_temporal_stores_no_payload_failure_text_or_person_in_the_clear():
    app = app_of([Bank().pay_tool(approval="always")], pay(), budget=Budget(turns=1))
    words = [b"needs approval from", b"The budget for turns", b'"signature"', b'"bo"', b'"ana"']
    for encrypt in (False, True):
        async with parked(app, encrypt_payloads=encrypt) as (client, run, item):
            assert "needs approval from" in await details_of(run)
            await client.approve(item.id, by=BO)
            assert (await closed(run)).status == "failed"
            stored = await history_bytes(run)
            assert [word in stored for word in words] == [not encrypt] * len(words)
            assert (await attributes_of(run))["CounterfoilAgent"] == "clerk"


async def test_a_waiting_run_survives_a_change_of_secret(tmp_path):
    bank = Bank()
    app = app_of([bank.pay_tool(approval="always")], pay())
    same = {"encrypt_payloads": True, "home": tmp_path, "task_queue": tmp_path.name}
    async with parked(app, secret=OLD, **same) as (_, run, item):
        await until(lambda: has_timer(run))
    async with Stack(app, secret=NEW, old_secrets=OLD, **same) as stack:
        await stack.client.approve(item.id, by=BO)
        run = stack.client.run(run.id)
        assert (await closed(run)).status == "completed"
        result = (await events_of(run))[-1].workflow_execution_completed_event_attributes.result.payloads
    assert b"completed" in (await Codec(Keyring(NEW)).decode(result))[0].data
    assert len(bank.payments) == 1


async def has_timer(run):
    return any(event.HasField("timer_started_event_attributes") for event in await events_of(run))


async def test_a_signal_that_does_not_decrypt_is_audited_and_a_plain_one_still_counts(monkeypatch):
    bank, signed = Bank(), []
    async with Stack(app_of([bank.pay_tool(approval="always")], pay()), encrypt_payloads=True) as stack:
        item = await next_item(run := await stack.start(by=ANA))
        no_codec = await Client.connect(stack.settings.temporal_address)
        [foreign] = await Codec(Keyring(OLD)).encode([PAYLOAD])
        await no_codec.workflow_service.signal_workflow_execution(
            SignalWorkflowExecutionRequest(
                namespace="default",
                workflow_execution=WorkflowExecution(workflow_id=run.id),
                signal_name="decide",
                input=Payloads(payloads=[foreign]),
            )
        )

        async def as_pasted_into_the_ui(thread, name, *payload):
            signed.extend(payload)
            await no_codec.get_workflow_handle(thread).signal(name, args=payload)
            return True

        monkeypatch.setattr(await stack.client.workflows(), "signal", as_pasted_into_the_ui)
        await stack.client.approve(item.id, by=BO)
        assert (await closed(run)).status == "completed"
        refusals = [r.body["why"] for r in await stack.client.events(run.id) if r.event == "signal_refused"]
        assert signed[0]["signature"].encode() in await history_bytes(run)
    assert refusals == ["malformed"]
    assert len(bank.payments) == 1
