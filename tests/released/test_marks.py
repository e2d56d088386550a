"""Keys and likenesses that 0.1.0 took from a resource are brought up to date from the audit trail."""

import json

import pytest
from sqlalchemy import NullPool, create_engine, text

from counterfoil import Client
from counterfoil.core import values
from counterfoil.core.marks import party_key

FROM_ARGUMENTS = {
    "key": {"unique_by": ["invoice"]},
    "payment": {"unique_by": [], "party": "to", "amount": "amount"},
}
FROM_THE_RESOURCE = {
    "key": {"unique_by": ["resource.invoice"]},
    "payment": {"unique_by": [], "party": "resource.to", "amount": "resource.amount"},
}


async def marks_after_the_upgrade(open_copy, terms):
    """Of the released day, had `pay` had these terms, and a resource that holds the same as its arguments."""
    url = open_copy("busy_day")[2].replace("postgresql:", "postgresql+psycopg:")
    with create_engine(url, poolclass=NullPool).connect() as connection:
        with connection.begin():
            for digest, data in connection.execute(text("SELECT digest, data FROM contracts")).all():
                if json.loads(data)["name"] == "pay":
                    changed = {"data": json.dumps(json.loads(data) | terms), "digest": digest}
                    connection.execute(
                        text("UPDATE contracts SET data = :data WHERE digest = :digest"), changed
                    )
            decided = (
                "SELECT chain, position, detail FROM audit WHERE event = 'policy_decided' AND detail > ''"
            )
            for chain, position, stored in connection.execute(text(decided)).all():
                detail = json.loads(stored)
                detail["input"]["resource"] = detail["input"]["args"]
                connection.execute(
                    text("UPDATE audit SET detail = :detail WHERE chain = :chain AND position = :position"),
                    {"detail": json.dumps(detail), "chain": chain, "position": position},
                )
        await (await Client.open()).close()
        made = "SELECT id, business_key, likeness, party FROM calls WHERE tool = 'pay' AND reserved_at > 0"
        return {id: tuple(marks) for id, *marks in connection.execute(text(made))}


@pytest.mark.parametrize("mark", FROM_ARGUMENTS)
async def test_marks_from_a_resource_come_out_as_they_do_from_arguments(open_copy, mark):
    expected = await marks_after_the_upgrade(open_copy, FROM_ARGUMENTS[mark])
    assert any(likeness for _, likeness, _ in expected.values())
    assert await marks_after_the_upgrade(open_copy, FROM_THE_RESOURCE[mark]) == expected


async def test_a_party_that_was_written_with_spaces_is_filed_anew(open_copy):
    url = open_copy("busy_day")[2].replace("postgresql:", "postgresql+psycopg:")
    with create_engine(url, poolclass=NullPool).connect() as connection:
        with connection.begin():
            salt = json.loads(connection.scalar(text("SELECT data FROM deployment WHERE name = 'identity'")))[
                "salt"
            ]
            sent = connection.scalars(text("SELECT data FROM calls WHERE party IS NOT NULL")).all()
            call = next(
                call for call in map(json.loads, sent) if call.get("args") and call["state"] == "succeeded"
            )
            call["args"]["to"], call["party"] = "DE89 3704", values.digest("de89 3704", salt)
            respell = text("UPDATE calls SET data = :data, party = :party WHERE id = :id")
            connection.execute(respell, {"data": json.dumps(call), "party": call["party"], "id": call["id"]})
        await (await Client.open()).close()
        stored = connection.execute(
            text("SELECT party, effect_at FROM calls WHERE id = :id"), {"id": call["id"]}
        )
        assert tuple(stored.one()) == (party_key("de893704", salt), call["ended_at"])
