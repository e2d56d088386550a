from counterfoil.activities.runtime import Runtime
from counterfoil.worker.chores import Chore


def chores(rt: Runtime) -> list[Chore]:
    return []
