"""What the workers serve: every scenario's tools, and a scripted model that follows its task.

A task is a JSON list of [tool, arguments] pairs, which the model proposes one to a turn.
"""

import json

from benchmarks.chaos.scenario import discover
from counterfoil import Agent, App
from counterfoil.models.scripted import ScriptedModel, call, task_of


def follow_the_task(prompt):
    payments = json.loads(task_of(prompt))
    if prompt.turn > len(payments):
        return "Done."
    name, args = payments[prompt.turn - 1]
    return call(name, **args)


def gathered(part):
    return [each for scenario in discover().values() for each in getattr(scenario, part)]


payer = Agent("payer", model=ScriptedModel.from_function(follow_the_task), tools=gathered("tools"))
app = App(agents=[payer, *gathered("agents")], gateways=gathered("gateways"))
