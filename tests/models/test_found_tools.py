"""A catalog of 1,000 tools in each provider's format. The server is scripted, from their documents."""

import json
from dataclasses import replace
from functools import cache
from itertools import pairwise

import pytest

from counterfoil import Agent
from counterfoil.core.errors import SetupError
from counterfoil.core.values import compact
from counterfoil.models import schema_problems
from counterfoil.proposers.agent import catalog
from tests.models.talk import Talk, messages_in, objects
from tests.support.bank import ANA
from tests.support.catalog import reads
from tests.support.model_server import Says

OLDER_CLAUDE = "anthropic:claude-sonnet-4-6"
QUERIES = ["list vendor payouts", "vendor_payout_list team_order_get", "weather"]


@cache
def clerk():
    return Agent("clerk", model="unused:model", tools=reads(1000))


class Searching(Talk):
    def prompt(self):
        return catalog.with_tools(super().prompt(), clerk(), ANA, pages=False)

    async def search(self, server, model, query):
        """A turn in which the model reads something and searches."""
        calls = [("", "result_read", '{"call_id": "a"}'), ("", "tool_find", json.dumps({"query": query}))]
        server.replies.append(Says(calls=calls, thinking="c2ln"))
        await self.ask(model)
        found = catalog.searchable(clerk().catalog, ANA).find(query, 32_000)
        self.history[-1].results[1] = compact({"status": "succeeded", "result": found})


async def requests(server, model):
    talk = Searching()
    for query in QUERIES:
        await talk.search(server, model, query)
        talk.said.append("Hurry.")
    await talk.ask(model)
    return server.requests[-len(QUERIES) - 1 :]


def cached(body):
    """What a provider's cache goes by. Deferred tools are no part of it, nor are the cache's own marks."""
    body = json.loads(json.dumps(body), object_hook=lambda it: {k: it[k] for k in it if k != "cache_control"})
    tools = [tool for tool in body["tools"] if not tool.get("defer_loading")]
    return [tools, len(tools) < len(body["tools"]), body.get("system"), *messages_in(body)]


def of_type(body, type):
    return [each for each in objects(messages_in(body)) if each.get("type") == type]


@pytest.mark.parametrize("name", ["chat", "responses", "anthropic", "gemini", OLDER_CLAUDE])
async def test_each_request_is_under_a_twentieth_of_the_catalog_and_extends_the_last(server, connect, name):
    whole = sum(len(each.name + each.description + compact(each.spec.schema)) for each in reads(1000))
    sent = await requests(server, connect(name))
    assert max(len(compact(body)) for body in sent) < whole / 20
    for earlier, later in pairwise(map(cached, sent)):
        assert later[: len(earlier)] == earlier
    about = "Use it to list the payouts of one vendor"
    assert about not in compact(sent[0]) and about in compact(sent[1])


async def test_openai_gets_found_tools_as_additional_tools(server, connect):
    *_, last = await requests(server, connect("responses"))
    first, second = ([tool["name"] for tool in each["tools"]] for each in of_type(last, "additional_tools"))
    assert (first[0], len(first), second) == ("vendor_payout_list", 5, ["team_order_get"])
    assert [tool["name"] for tool in last["tools"]] == ["tool_find", "tool_run", "result_read"]
    assert compact(last).count("Use it to list the payouts of one vendor") == 1


@pytest.mark.parametrize(("name", "holder"), [("anthropic", "tool_addition"), (OLDER_CLAUDE, "tool_result")])
async def test_anthropic_gets_found_tools_deferred_with_a_reference_to_each(server, connect, name, holder):
    *_, last = await requests(server, connect(name))
    _placeholder, *deferred = (tool["name"] for tool in last["tools"] if tool.get("defer_loading"))
    references = [each for each in objects(of_type(last, holder)) if each.get("type") == "tool_reference"]
    assert {each.get("name") or each["tool_name"] for each in references} == set(deferred)
    assert len(deferred) == 6 and {"vendor_payout_list", "team_order_get"} < set(deferred)
    assert compact(last).count("Use it to list the payouts of one vendor") == 1


@pytest.mark.parametrize("name", ["responses", "anthropic"])
async def test_a_server_that_cannot_load_tools_can_be_given_them_as_text(server, connect, name):
    *_, last = await requests(server, connect(name, load_tools=False))
    assert len(last["tools"]) == 3 and not of_type(last, "additional_tools")
    assert "Use it to list the payouts of one vendor" in compact(last)
    with pytest.raises(SetupError, match="must be True or False"):
        connect(name, load_tools="no")


async def test_a_result_that_was_cut_or_whose_tool_has_gone_loads_nothing(server, connect):
    talk = Searching()
    await talk.search(server, connect("chat"), "vendor_payout_list")
    assert len(talk.prompt().found) == 1
    smaller = replace(clerk(), tools=reads(200))
    assert catalog.with_tools(talk.prompt(), smaller, ANA, pages=False).found == {}
    talk.history[0].results[1] = '{"status": "succeeded", "result": "{\\"tools", "truncated": true}'
    assert talk.prompt().found == {}


async def test_a_worker_checks_each_searched_tool_but_not_their_number(connect, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")  # the check sends nothing
    model, large = connect("chat"), replace(clerk(), tools=reads(130))
    lists = catalog.to_check(large)
    assert {tool.name for tools in lists for tool in tools} == {*large.catalog, "tool_run"}
    assert not any(schema_problems(model, tools) for tools in lists)
    [whole] = catalog.to_check(replace(large, tool_search=False))
    assert "at most 128 tools" in schema_problems(model, whole)[0]
