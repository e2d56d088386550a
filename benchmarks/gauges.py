"""What the benchmarks of long runs measure. The worker is in the benchmark's own process."""

import resource
import sqlite3
import sys
from contextlib import closing

MIB = 2**20


def peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def stored_bytes(stack) -> int:
    with closing(sqlite3.connect(stack.settings.home / "counterfoil.db")) as db:
        return db.execute(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        ).fetchone()[0]


async def history_sizes(stack, run_id: str) -> list[int]:
    """The bytes of each of the run's executions, as Temporal counts them."""
    workflows, sizes, execution = await stack.client.workflows(), [], None
    await workflows.closed(run_id)
    while execution != "":
        handle = workflows.temporal.get_workflow_handle(run_id, run_id=execution)
        sizes.append((await handle.describe()).raw_info.history_size_bytes)
        started = await anext(handle.fetch_history_events(page_size=1))
        execution = started.workflow_execution_started_event_attributes.continued_execution_run_id
    return sizes


def report(*rows: tuple[str, str, str, bool | None]) -> None:
    """Each row is what was measured, its figure, its target and whether that was met. Exits 1 on a miss."""
    for what, figure, target, met in rows:
        print(
            f"{what:<28}{figure:<42}{target:<22}{'' if met is None else 'met' if met else 'MISSED'}".rstrip()
        )
    sys.exit(any(met is False for *_, met in rows))
