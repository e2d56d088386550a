"""Fills a store with copies of real runs. Each copy is signed anew, so the whole trail verifies."""

import json
from collections import defaultdict

from sqlalchemy import select

from counterfoil.store import chain, tables

_OWNERS = [
    tables.runs.c.id,
    tables.audit.c.chain,
    *(table.c.run_id for table in tables.metadata.sorted_tables if "run_id" in table.c),
]
_PEOPLE = 500
_APART = 60  # seconds between copies, which reach back in time


class Original:
    def __init__(self, run_id, tx):
        self.keys, self.run = tx.identity.keys, tx.open(run_id).run
        self.rows = {
            owner.table: [
                {str(name): value for name, value in row._mapping.items()}
                for row in tx.execute(
                    select(owner.table).where(owner == run_id).order_by(*owner.table.primary_key)
                )
            ]
            for owner in _OWNERS
        }
        self.other_ids = [row["id"] for table in (tables.items, tables.actions) for row in self.rows[table]]

    def copy(self, number):
        """Its rows by table, under other ids, for another requester, at an earlier time."""
        run_id, person = f"old-{number:07}", f"person-{number % _PEOPLE}"
        names = {self.run.id: run_id} | {id: f"{id}{number}" for id in self.other_ids}

        def changed(table, row):
            row = row.copy()
            for name, value in row.items():
                if type(value) is str:
                    for old, new in names.items():
                        value = value.replace(old, new)
                    row[name] = value + run_id if name == "fingerprint" else value
                elif value is not None and name.endswith("_at"):
                    row[name] = value - number * _APART
            if row.get("person"):
                row["person"] = person
            return row

        rows = {table: [changed(table, row) for row in rows] for table, rows in self.rows.items()}
        [run] = rows[tables.runs]
        data = json.loads(run["data"]) | {"started_at": run["started_at"], "ended_at": run["ended_at"]}
        data["principal"]["id"] = person
        run["data"] = json.dumps(data | self._sign(run_id, rows[tables.audit]), separators=(",", ":"))
        return rows

    def _sign(self, run_id, records):
        mac = ""
        for row in records:
            row["detail_mac"] = row["detail"] and self.keys.sign("detail", row["detail"].encode())
            covered = chain.link(run_id, row["position"], mac, row["event"], row["body"], row["detail_mac"])
            row["mac"] = mac = self.keys.sign("audit", covered)
        head = chain.DeploymentHead(audit_length=len(records), audit_head=mac)
        return head.model_dump() | {"audit_seal": self.keys.sign("seal", chain.seal(run_id, head))}


def add(originals, numbers, tx):
    """Copy the originals in turn, and list the copies in the deployment's chain."""
    tx.lock(chain.DEPLOYMENT)
    head = chain.DeploymentHead(**tx.setting(chain.DEPLOYMENT))
    rows = defaultdict(list)
    for number in numbers:
        for table, copied in originals[number % len(originals)].copy(number).items():
            rows[table] += copied
        body = {"actor": "runtime", "run": rows[tables.runs][-1]["id"], "at": round(tx.now, 3)}
        record = chain.Record(chain.DEPLOYMENT, head.audit_length + 1, "run_listed", body)
        rows[tables.audit].append(chain.append(tx.identity.keys, head, record))
    tx.put_setting(chain.DEPLOYMENT, head.model_dump())
    for table, new in rows.items():
        _load(tx, table, new)


def _load(tx, table, rows):
    """Through the driver, as SQLAlchemy would take minutes over so many rows."""
    names = table.c.keys()
    cursor = tx.connection.connection.cursor()
    if tx.dialect == "sqlite":
        cursor.executemany(
            f"INSERT INTO {table.name} ({', '.join(names)}) VALUES (:{', :'.join(names)})", rows
        )
        return
    with cursor.copy(f"COPY {table.name} ({', '.join(names)}) FROM STDIN") as copy:
        for row in rows:
            copy.write_row([row[name] for name in names])
