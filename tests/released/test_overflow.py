"""0.1.0 stored a run whose two amounts of 1e308 add up to no float, and then could not read it."""

from counterfoil import Client
from tests.released.app import SRE


async def test_a_run_whose_total_overflowed_is_readable_and_breaks_no_command(
    open_copy, temporal_address, monkeypatch
):
    open_copy("overflow")
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_address)
    async with await Client.connect() as client:
        assert [run.id for run in await client.runs()] == ["overflow", "bystander"]
        assert [call.state for call in (await client.show("overflow")).calls] == ["succeeded", "succeeded"]
        assert await client.restored(by=SRE) == ["overflow"]
        assert await client.revoke("ana", by=SRE) == ["overflow"]
