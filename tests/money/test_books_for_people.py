"""What an operator sees of a check of the books, in the terminal and in the web inbox."""

import asyncio
import os
import subprocess
import sys

from counterfoil.testing import Stack
from counterfoil.web.server import dev_inbox
from tests.money.test_books import Bank, desk, send
from tests.support.bank import SRE
from tests.web.office import Browser, text_of

APP = """
from tests.money.test_books import Bank, desk

bank = Bank()
for id in ("tx1", "tx2"):
    bank.book(id=id, key={key!r})
app = desk(bank.tool())
"""


async def test_the_command_lists_findings_and_the_inbox_resolves_them(tmp_path):
    async with (
        Stack(desk(Bank(never="unbooked").tool())) as stack,
        dev_inbox(stack.client, stack.worker.runtime.policy) as inbox,
    ):
        twice, never = await send(stack, "twice"), await send(stack, "never")
        (app := tmp_path / "app.py").write_text(APP.format(key=twice.key))
        settings = stack.settings
        own = {
            "HOME": settings.home,
            "SECRET": settings.secret.get_secret_value(),
            "TASK_QUEUE": settings.task_queue,
        }
        env = os.environ | {f"COUNTERFOIL_{name}": str(value) for name, value in own.items()}
        command = [sys.executable, "-m", "counterfoil", "reconcile", app, "--since", "2020-01-01"]
        ran = await asyncio.to_thread(subprocess.run, command, env=env, capture_output=True, text=True)
        assert ran.returncode == 3 and "paid twice" in ran.stdout and "Open findings: 2" in ran.stdout, (
            ran.stderr
        )
        items = {item.discrepancy: item.id for item in await stack.client.inbox()}
        link = await inbox.sign_in_link(SRE, "/")

        def attend():
            with Browser(base_url=inbox.url, follow_redirects=True, trust_env=False, verify=False) as browser:
                browser.post(link)
                for kind, headline, applied in (
                    ("paid_twice", "Paid twice", "yes"),
                    ("missing", "Not in the books", "no"),
                ):
                    page = browser.get(path := f"/items/{items[kind]}")
                    assert headline in text_of(page) and f'name="applied" value="{applied}"' in page.text
                    after = browser.submit(f"{path}/resolve", applied=applied, reason="Looked.")
                    assert after.status_code == 200

        await asyncio.to_thread(attend)
        assert await stack.client.inbox() == []
        assert (await stack.client.show_call(never.id)).state == "reversed"
