"""Time `counterfoil backtest` on a long history.

    python benchmarks/backtest.py [DECISIONS]

One run of the starter app, with its scripted model, is recorded on the real stack. Its rows are then copied
with other ids, people, amounts and times: half the decisions are on reads and half on payments. Each figure
is a fresh process on SQLite, start-up included, with OPA's CPU time counted. The peak is that of the largest
single process.
"""

import asyncio
import json
import os
import random
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from importlib.resources import files
from pathlib import Path

from counterfoil.app import load_app
from counterfoil.testing import Stack

SECRET = "a-secret-for-the-benchmark"
DAYS = 90
THRESHOLD = 'require_approval contains {"role": "finance"} if input.args.amount_cents > 45000'
CAP = """deny contains {"code": "daily_cap", "message": "Over the daily cap."} if {
	input.tool.name == "invoice_pay"
	input.usage.principal.day.amount + input.amount > 100000
}"""


async def record(folder: Path) -> str:
    async with Stack(load_app(str(folder / "app.py")), home=folder / "home", secret=SECRET) as stack:
        view = await (await stack.start("Pay invoice inv_1001.")).result()
    assert [call.state for call in view.calls] == ["succeeded"] * 2
    return view.id


def multiply(database: Path, run_id: str, copies: int) -> None:
    chance = random.Random(0)
    with closing(sqlite3.connect(database)) as db, db:
        db.row_factory = sqlite3.Row
        audit = [dict(row) for row in db.execute("SELECT * FROM audit WHERE chain = ?", [run_id])]
        [payment] = [dict(row) for row in db.execute("SELECT * FROM calls WHERE writes")]
        originals = [("audit", row) for row in audit] + [("calls", payment)]
        for number in range(copies):
            person, cents = f"clerk{chance.randrange(50)}", chance.randrange(100, 50_000)
            at = payment["reserved_at"] - chance.uniform(1, DAYS * 86400)
            for table, original in originals:
                text = json.dumps(original).replace(run_id, f"run-{number}").replace("tester", person)
                row = json.loads(text)
                if table == "calls":
                    call = json.loads(row["data"]) | {"reserved_at": at, "amount": cents}
                    call["attempts"][0]["started"] = at
                    row |= {
                        "data": json.dumps(call),
                        "reserved_at": at,
                        "amount": cents,
                        "business_key": None,
                    }
                elif row["event"] == "policy_decided":
                    row["body"] = json.dumps(json.loads(row["body"]) | {"at": round(at, 3)})
                    row["detail"] = row["detail"].replace(":12000,", f":{cents},")
                db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", [*row.values()])


def measure(label: str, folder: Path, rule: str) -> None:
    candidate = shutil.copytree(folder / "policies", folder / label)
    (candidate / "new.rego").write_text(f"package rules\n\n{rule}\n")
    command = [sys.executable, "-m", "counterfoil", "backtest", "app.py", "--policies", candidate]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("COUNTERFOIL_")}
    environment |= {"COUNTERFOIL_HOME": "home", "COUNTERFOIL_SECRET": SECRET}
    began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)
    wall, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = sum(after[:2]) - sum(before[:2])
    print(
        f"{label:<10}{wall:5.1f} s  ({cpu:.1f} s of CPU, {after.ru_maxrss // 1024} MB peak RSS)",
        end="  ",
    )
    print(done.stdout.splitlines()[-1])


def main() -> None:
    decisions = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "app")
        shutil.copytree(str(files("counterfoil.demo") / "starter"), folder)
        multiply(folder / "home/counterfoil.db", asyncio.run(record(folder)), decisions // 2 - 1)
        measure("threshold", folder, THRESHOLD)
        measure("daily-cap", folder, CAP)


if __name__ == "__main__":
    main()
