"""A conversation kept as the runtime keeps it, and what a request's body says in any format."""

import json

from counterfoil.core.conversation import Exchange, Prompt, Reply, ToolSpec

SCHEMA = {"type": "object", "properties": {"id": {"type": "string"}}, "additionalProperties": False}
TOOLS = [ToolSpec(name, f"{name} an order.", SCHEMA) for name in ("find", "refund", "close")]


class Talk:
    def __init__(self, tools=TOOLS):
        self.tools = tools
        self.history = []
        self.said = ["Refund order 7."]
        self.instructions = "Be exact."
        self.preface = ""
        self.turn = 1

    def prompt(self):
        return Prompt(
            turn=self.turn,
            instructions=self.instructions,
            tools=self.tools,
            history=list(self.history),
            said=list(self.said),
            preface=self.preface,
        )

    async def ask(self, model):
        reply = await model.ask(self.prompt())
        stored = Reply.model_validate_json(reply.model_dump_json())
        results = [json.dumps(f"result {self.turn}.{n}") for n in range(len(reply.calls))]
        self.history.append(Exchange(self.turn, self.said, stored, results))
        self.said = []
        self.turn += 1
        return reply


def objects(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from objects(child)


def messages_in(body):
    return body.get("messages") or body.get("input") or body["contents"]


def calls_in(body):
    """Each earlier call as (id, tool, arguments)."""
    found = []
    for node in objects(messages_in(body)):
        match node:
            case {"id": id, "function": {"name": name, "arguments": text}} | {
                "call_id": id,
                "name": name,
                "arguments": text,
            }:
                found.append((id, name, json.loads(text)))
            case {"id": id, "name": name, "input": args} | {"id": id, "name": name, "args": args}:
                found.append((id, name, args))
    return found


def results_in(body):
    """Each result as (call id, value)."""
    found = []
    for node in objects(messages_in(body)):
        match node:
            case (
                {"tool_call_id": id, "content": text}
                | {"call_id": id, "output": text}
                | {"tool_use_id": id, "content": [{"text": text}] | str(text)}
                | {"id": id, "response": {"return_value": text}}
            ):
                found.append((id, json.loads(text)))
    return found
