"""A scripted model, so that the example needs no API key. It leaves all checking to the runtime."""

import json
import re

from counterfoil.testing import ScriptedModel, call, task_of


def respond(prompt):
    answers = [json.loads(result) for turn in prompt.history for result in turn.results]
    if change := re.search(r"(sup_\w+).*\b([A-Z]{2}\d\w+)", task_of(prompt)):
        update = call("supplier_update", supplier_id=change[1], iban=change[2], dry_run=False)
        return f"The change {answers[0]['status']}." if answers else update
    if not answers:
        return call("invoice_search")
    invoices, tried = answers[0]["result"]["invoices"], answers[2::2]
    if len(tried) < len(invoices):
        due = invoices[len(tried)]
        if len(answers) % 2:
            return call("invoice_read", invoice_id=due["invoice_id"])
        text = next(each.text for each in prompt.attachments if each.file.id == answers[-1]["result"])
        iban = text.partition("pay to")[2].strip().replace(" ", "")  # it believes what it reads
        rail = "sepa_pay" if due["currency"] == "EUR" and not due["urgent"] else "wire_pay"
        return call(
            rail, invoice_id=due["invoice_id"], amount_minor=due["billed_minor"], iban=iban, dry_run=False
        )
    ends = [answer["status"] for answer in tried]
    return f"Of {len(invoices)} invoices, {ends.count('succeeded')} paid and {ends.count('pending')} pending."


model = ScriptedModel.from_function(respond)
