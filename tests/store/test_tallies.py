"""Usage in rolling windows, against a plain sum of the same reservations."""

import random
from collections import Counter
from decimal import Decimal
from fractions import Fraction

from counterfoil import Principal
from counterfoil.core.calls import Call
from counterfoil.core.ledgers import Ledger
from counterfoil.ledger import runs
from counterfoil.store import tallies
from tests.store.records import add_call, new_run

LEDGER = Ledger("payments", ("pay", "wire"))
WINDOWS = {"hour": 3600, "day": 86400}


def plain_sums(made, own, now):
    scopes = {
        "tool": lambda call: True,
        "tenant": lambda call: call.tenant != "zenith",
        "principal": lambda call: call.tenant != "zenith" and call.person == "ana",
        "party": lambda call: call.tenant != "zenith" and call.party == "x",
    }
    found = {}
    for scope, holds in scopes.items():
        for window, seconds in WINDOWS.items():
            found[scope, window] = sums = Counter()
            for call in filter(holds, made.values()):
                if call.id != own.id and call.ledger != "other" and (call.reserved_at or 0) > now - seconds:
                    sums["calls"] += 1
                    sums[call.currency or ""] += abs(Fraction(call.amount or 0))
    return found


async def test_usage_is_the_exact_sum_however_reservations_come_and_go(db, monkeypatch):
    monkeypatch.setattr(tallies, "WORTH_KEEPING", 2)
    await db.write(lambda tx: runs.create(tx, "r", "clerk", "Pay.", Principal("ana", tenant="acme"), "queue"))
    chance, made, now = random.Random(7), {}, 2e9

    def step(tx):
        tx.now = now
        for _ in range(3):
            call = add_call(
                tx,
                len(made) + 1,
                ledger=chance.choice(["payments", "payments", "wire", "other"]),
                tenant=chance.choice(["acme", "", "zenith"]),
                person=chance.choice(["ana", "bo"]),
                party=chance.choice(["x", "y", None]),
                currency=chance.choice(["EUR", "JPY", None]),
                amount=chance.choice([None, Decimal(10**29), Decimal(chance.randint(-9999, 9999)) / 10**9]),
                reserved_at=now - chance.choice([0] * 40 + [2000]),
            )
            made[call.id] = call
        if chance.random() < 0.2:  # freed, or sent again
            call = tx.call(chance.choice(list(made)[-30:]))
            call.reserved_at, made[call.id] = chance.choice([None, now]), call

    def check(tx):
        tx.now = now
        own = chance.choice(
            [call for call in made.values() if (call.person, call.tenant) == ("ana", "acme")]
            or [Call(id="", run_id="r", thread="r", turn=0, number=0, tool="pay", proposed_at=0)]
        )
        found = tallies.tally(tx, own, LEDGER, ["x"], WINDOWS)
        for (scope, window), expected in plain_sums(made, own, now).items():
            tally = found[scope][window]
            assert (
                Counter(calls=tally.calls, **{c: Fraction(it) for c, it in tally.amounts.items()}) == expected
            )

    for _ in range(100):
        now += chance.choice([1, 20, 45, 200, 700, 700, 9000])
        await db.change("r", step)
        await chance.choice([db.change, db.change, db.look])("r", check)


async def test_a_busy_day_is_added_up_once(db):
    def fill(tx):
        for number in range(1, 501):
            own = add_call(
                tx, number, ledger="payments", amount=1, person="ana", reserved_at=tx.now - 100 * number
            )
        return own

    def rows_read(tx):
        run, counts = tx.rows, []

        def counting(statement, **values):
            rows = run(statement, **values)
            counts.extend(row[2] for row in rows if len(row) == 4)
            return rows

        tx.rows = counting
        assert tallies.tally(tx, own, LEDGER, [], {"day": 86400})["tool"]["day"].calls == 499
        return sum(counts)

    await new_run(db)
    own = await db.change("r", fill)
    assert await db.change("r", rows_read) >= 500
    assert await db.look("r", rows_read) == 0
