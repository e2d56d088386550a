"""Files in a run, on the real stack. The model and the back end are scripted."""

import hashlib
from pathlib import Path

import pytest
from pydantic import BaseModel
from sqlalchemy import text

from counterfoil import Agent, App, Budget, File, Principal, Refused, tool
from counterfoil.core.files import FILE_BYTES
from counterfoil.store import files
from counterfoil.testing import ScriptedModel, Stack, call, last_results, task_of
from tests.support.bank import ANA, BO
from tests.support.documents import IBAN, invoice
from tests.support.running import next_item

OPERATOR = Principal("olga", roles=["operator"])
INVOICE, OTHER = invoice(), invoice(2)
NOTE = File(b"Kindly use our new account.", name="note.txt")


class Mail(BaseModel):
    attachments: list[File]


class Filing(BaseModel):
    documents: list[File]


class Desk:
    """Tools, and a model whose script is chosen by the run's task."""

    def __init__(self, **agent):
        self.mail, self.received, self.undone, self.prompts, self.scripts = {}, [], [], [], {}
        self.advice = File(b"Advice 1", name="advice.txt")

        @tool(side_effect="read")
        async def mail_get(name: str) -> dict:
            """Reads a mail."""
            return {"thread": [Mail(attachments=self.mail[name])]}

        @tool(side_effect="write")
        def archive(args: Filing, ctx) -> str:
            """Files documents."""
            self.received += [(each.name, each.media_type, each.data) for each in args.documents]
            return "Filed."

        @archive.undo
        async def unarchive(args, ctx):
            self.undone += [each.data for each in args.documents]

        @tool(side_effect="financial")
        async def pay(document: File | None = None) -> str:
            """Pays."""
            self.received.append(document and document.data)
            return "Paid."

        @pay.preview
        async def advise(args, ctx):
            return {"advice": self.advice} if args.document else "It pays."

        model = ScriptedModel.from_function(self._respond)
        reader = Agent("reader", model=model, description="Reads.")
        self.agents = [Agent("desk", model=model, tools=[mail_get, archive, pay, reader], **agent)]

    def _respond(self, prompt):
        self.prompts.append(prompt)
        return self.scripts[task_of(prompt).partition("\n")[0]].ask(prompt)

    def stack(self, policies=(), **settings):
        return Stack(App(agents=self.agents, policies=policies), **settings)

    async def start(self, stack, *steps, files=()):
        task = f"Task {len(self.scripts)}."
        self.scripts[task] = ScriptedModel(*steps, "Done.", "Done again.")
        return await stack.client.start("desk", task, by=ANA, files=files)

    async def finish(self, stack, *steps, files=()):
        return await (await self.start(stack, *steps, files=files)).wait()


def forms(prompt):
    return [(each.file.name, each.form) for each in prompt.attachments]


async def stored(stack, query):
    return await stack.client.db.read(lambda tx: tx.scalar(text(query)))


async def test_a_file_goes_from_a_start_or_a_result_to_a_tool_is_stored_once_and_is_erased(database_url):
    desk, large = Desk(), invoice(3, padding=bytes(range(256)) * 10_000)
    renamed = File(large.data, name="copy.pdf")
    desk.mail["a"] = [NOTE, renamed, large]
    steps = call("mail_get", name="a"), call("archive", documents=[large.id, NOTE.id])
    async with desk.stack(database_url=database_url) as stack:
        view = await desk.finish(stack, *steps, files=[large])
        assert desk.received == [(each.name, each.media_type, each.data) for each in (large, NOTE)]
        assert view.calls[0].result == {"thread": [{"attachments": [NOTE.id, renamed.id, large.id]}]}
        assert [(each.name, each.entered, each.tool) for each in view.files] == [
            (large.name, "start", None),
            ("note.txt", "result", "mail_get"),
            ("copy.pdf", "result", "mail_get"),
        ]
        assert await stored(stack, "SELECT sum(length(bytes)) FROM file_parts") == large.size + NOTE.size
        assert (await stack.client.file(view.id, large.id)).data == large.data
        assert IBAN in await stack.client.db.look(view.id, lambda tx: files.text_of(tx, files.of_run(tx)[0]))

        history = await (await stack.client.workflows()).temporal.get_workflow_handle(view.id).fetch_history()
        assert sum(event.ByteSize() for event in history.events) < 50_000

        await (await stack.client.undo(view.id, by=OPERATOR)).result()
        assert desk.undone == [large.data, NOTE.data]

        await stack.client.erase(view.id, by=OPERATOR)
        assert [await stored(stack, f"SELECT count(*) FROM {name}") for name in ("files", "file_parts")] == [
            0,
            0,
        ]
        assert await stored(stack, "SELECT count(*) FROM texts WHERE text LIKE '%Harbour%'") == 0
        assert "note.txt" not in repr(await stack.client.events(view.id))
        with pytest.raises(Refused, match="no such file"):
            await stack.client.file(view.id, large.id)


async def test_a_tool_and_a_model_get_only_the_files_of_their_own_run():
    desk = Desk()
    async with desk.stack() as stack:
        await desk.finish(stack, files=[INVOICE])
        steps = [
            call("archive", documents=[INVOICE.id]),
            call("archive", documents=["/etc/passwd"]),
            call("result_read", call_id=INVOICE.id),
        ]
        view = await desk.finish(stack, *steps, files=[OTHER])
    assert [each.code for each in view.calls] == ["not_found", "invalid_arguments", "not_found"]
    assert (desk.received, list(desk.prompts[-1].contents)) == ([], [OTHER.id])


async def test_files_are_part_of_a_start_and_come_with_messages_and_to_sub_agents():
    desk = Desk()
    desk.scripts[f"Read {OTHER.id}"] = ScriptedModel(lambda prompt: str(forms(prompt)))
    async with desk.stack() as stack:
        view = await desk.finish(
            stack, "Send more.", call("reader", task=f"Read {OTHER.id}"), files=[INVOICE]
        )
        assert not (await stack.client.start("desk", view.task, by=ANA, id=view.id, files=[invoice()])).new
        for others in [OTHER], []:
            with pytest.raises(Refused, match="exists with"):
                await stack.client.start("desk", view.task, by=ANA, id=view.id, files=others)
        with pytest.raises(Refused, match="requester"):
            await stack.client.message(view.id, "Mine.", by=BO, files=[NOTE])
        view = await (await stack.client.message(view.id, "Here.", by=ANA, files=[OTHER])).wait()
    assert [(each.id, each.entered) for each in view.files] == [(INVOICE.id, "start"), (OTHER.id, "message")]
    assert desk.prompts[-1].contents == {INVOICE.id: INVOICE.data, OTHER.id: OTHER.data}
    assert view.calls[0].result["output"] == str([(OTHER.name, "itself")])


async def test_a_vote_binds_the_files_of_the_arguments_and_the_preview():
    desk = Desk()
    async with desk.stack() as stack:
        client = stack.client
        run = await desk.start(stack, call("pay", document=INVOICE.id, dry_run=False), files=[INVOICE, OTHER])
        item = await next_item(run)
        assert [each.name for each in item.files] == [INVOICE.name, "advice.txt"]
        [opened] = [record for record in await client.events(run.id) if record.event == "item_opened"]
        assert opened.detail["files"][INVOICE.id] == hashlib.sha256(INVOICE.data).hexdigest()

        desk.advice = File(b"Advice 2", name="advice.txt")
        await client.approve(item.id, by=BO)
        item = await next_item(run)
        assert (item.revision, item.votes, desk.received) == (2, [], [])
        assert (await client.file(run.id, item.files[1].id)).data == b"Advice 2"
        await client.approve(item.id, by=BO)
        await run.result()
        assert desk.received == [INVOICE.data]

        run = await desk.start(stack, call("pay", dry_run=False), files=[INVOICE])
        assert [each.id for each in (await next_item(run)).files] == [INVOICE.id]


async def test_a_run_that_has_met_a_file_has_met_untrusted_content(tmp_path):
    rule = Path(__file__).parents[2] / "policies/untrusted_content/untrusted_content.rego"
    (tmp_path / "rules.rego").write_text(rule.read_text())
    (tmp_path / "data.yaml").write_text("untrusted_content: {role: approver, side_effects: [write]}")
    desk = Desk()
    desk.mail |= {"plain": [], "attached": [NOTE]}
    write = call("archive", documents=[])
    async with desk.stack(tmp_path) as stack:
        assert (await desk.finish(stack, call("mail_get", name="plain"), write)).status == "completed"
        given = await desk.start(stack, write, files=[NOTE])
        returned = await desk.start(stack, call("mail_get", name="attached"), write)
        for run in given, returned:
            assert (await next_item(run)).why == "The run has read untrusted content, from a file."


async def test_a_file_past_the_limit_is_refused_at_a_start_and_not_kept_from_a_result():
    desk, huge = Desk(), File(bytes(FILE_BYTES + 1), name="huge.bin")
    desk.mail["a"] = [huge, NOTE]
    async with desk.stack() as stack:
        for given, cause in ([huge], "over 25 MB"), ([File(b"")], "is empty"), (["a.pdf"], "list of File"):
            with pytest.raises(Refused, match=cause):
                await desk.start(stack, files=given)
        view = await desk.finish(stack, call("mail_get", name="a"), call("archive", documents=[huge.id]))
        assert await stored(stack, "SELECT sum(length(bytes)) FROM file_parts") == NOTE.size
    assert [each.code for each in view.calls] == [None, "not_found"]
    assert "not kept" in next(desk.prompts[-1].attachments).file.problem


async def test_older_files_are_put_away_for_newer_ones_and_can_be_brought_back():
    desk, (a, b, c) = Desk(context_window=14_000), (INVOICE, OTHER, invoice(3))  # room for two
    steps = [call("result_read", call_id=c.id), call("result_read", call_id=a.id)]
    async with desk.stack() as stack:
        view = await desk.finish(
            stack, *steps, lambda prompt: last_results(prompt)[0]["result"]["text"], files=[a, b, c]
        )
    assert [list(prompt.contents) for prompt in desk.prompts] == [[a.id, b.id], [c.id], [c.id, a.id]]
    assert forms(desk.prompts[0])[2] == (c.name, "no_room")
    assert len(desk.prompts[-1].history) == 2 and IBAN in view.output


async def test_a_budget_counts_the_tokens_of_files():
    desk = Desk(budget=Budget(tokens=3000))
    desk.mail["a"] = []
    async with desk.stack() as stack:
        views = [
            await desk.finish(stack, call("mail_get", name="a"), files=given) for given in ([], [INVOICE])
        ]
    assert [view.code for view in views] == ["completed", "budget_exhausted"]
