"""Many walks, and the story of one that went wrong."""

from collections import Counter

from tests.simulation.world import World

UPHEAVALS = ("calm", "deploys", "restores")
SEEDS = 600  # for each retry and upheaval


def walks(stage, retry, upheaval, seeds):
    """Returns a count of what was seen. Raises AssertionError at the first walk that breaks a promise."""
    seen = Counter()
    for seed in seeds:
        world = World(stage, seed, retry, upheaval)
        try:
            seen += world.walk()
        except AssertionError as error:
            fault = AssertionError(f"{retry}, {upheaval}, seed {seed}: {error}")
            fault.add_note("\n".join(_line(*moment) for moment in world.story[-60:]))
            raise fault from error
    return seen


def _line(time, move, call, fates):
    attempts = [attempt.effect or "in flight" for attempt in call.attempts]
    return f"{time:7.1f} s  {move:<13}{call.state:<11} attempts {attempts}, requests {fates}"
