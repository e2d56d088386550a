"""What must hold whichever client calls. A subclass names the client.

A client is `send(url, token, args, seconds)`. It calls `pay` on a connection of its own, gives up after so
many seconds, and returns the text that its program or its model was given, or raises.
"""

import asyncio
import json
import sys
from importlib import import_module

from tests.mcp.desk import ROOT
from tests.mcp.payments import LARGE
from tests.support.bank import BO, until


async def outcome(send, *job):
    """What the client was told, or what it raised."""
    try:
        text = await send(*job)
        return json.JSONDecoder().raw_decode(text[text.index('{"status"') :])[0]
    except Exception as error:
        return {"status": "no answer", "error": repr(error), "text": locals().get("text")}


class OnePayment:
    impatience = 1  # seconds

    def pay(self, clerk, url, cents=100):
        return outcome(self.send, url, clerk.token, clerk.payment(cents), 60)

    async def test_a_client_that_times_out_and_sends_again_as_a_new_process_pays_once(self, desk, clerk):
        job = [desk.patient_url, clerk.token, clerk.payment(LARGE), self.impatience]
        argv = [sys.executable, "-m", "tests.mcp.one_payment", self.send.__module__, self.send.__name__]
        first = await asyncio.create_subprocess_exec(*argv, cwd=ROOT, stdin=-1, stdout=-1)
        assert json.loads((await first.communicate(json.dumps(job).encode()))[0])["status"] == "no answer"
        item = await clerk.item()

        before = desk.held.count(item.call_id)
        again = asyncio.create_task(self.pay(clerk, desk.patient_url, LARGE))
        await until(lambda: desk.held.count(item.call_id) > before or again.done())
        assert (clerk.paid, [each.id for each in await clerk.items()]) == ([], [item.id])
        await clerk.decide("approve", BO)

        assert (await again)["status"] == "succeeded"
        assert (await self.pay(clerk, desk.patient_url, LARGE))["idempotent_replay"]
        assert clerk.paid == [LARGE]

    async def test_a_web_server_killed_between_the_payment_and_its_reply_pays_once(self, desk, clerk):
        async def pay_and_kill(args, ctx):
            receipt = desk.bank.apply(args, ctx)
            desk.kill_other_server()
            return receipt

        url = desk.other_server()
        desk.bank.faults.append(pay_and_kill)
        lost = await outcome(self.send, url, clerk.token, clerk.payment(), 15)
        assert (lost["status"], clerk.paid) == ("no answer", [100])
        assert (await self.pay(clerk, desk.patient_url))["status"] == "succeeded"
        assert clerk.paid == [100]

    async def test_ten_copies_that_race_through_two_web_servers_pay_once(self, desk, clerk):
        urls = [desk.patient_url, desk.other_server()] * 5
        answers = await asyncio.gather(*(self.pay(clerk, url) for url in urls))
        assert [each["status"] for each in answers] == ["succeeded"] * 10, answers
        assert all(each["result"] == answers[0]["result"] for each in answers)
        assert clerk.paid == [100]

    async def test_a_payment_whose_reply_is_lost_is_looked_up_and_paid_once(self, desk, clerk):
        lookups = desk.bank.lookups
        desk.stack.lose_reply("pay")
        assert (await self.pay(clerk, desk.patient_url))["status"] == "succeeded"
        assert (clerk.paid, desk.bank.lookups) == ([100], lookups + 1)

    async def test_a_rejected_call_that_is_sent_again_from_a_new_connection_is_not_paid(self, desk, clerk):
        first = asyncio.create_task(self.pay(clerk, desk.patient_url, LARGE))
        await clerk.decide("reject", BO, reason="This is fraud.")
        for answer in (await first, await self.pay(clerk, desk.patient_url, LARGE)):
            assert (answer["status"], answer.get("code")) == ("rejected", "approval_rejected"), answer
        assert (clerk.paid, await clerk.items()) == ([], [])


if __name__ == "__main__":
    send = getattr(import_module(sys.argv[1]), sys.argv[2])
    print(json.dumps(asyncio.run(outcome(send, *json.load(sys.stdin)))))
