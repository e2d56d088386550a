from counterfoil.testing import Stack
from tests.inputs.desk import IBAN, INVOICE, Desk
from tests.ops.kit import closed


async def test_a_sensitive_input_reaches_no_span_although_an_unmarked_argument_holds_it(spans, tmp_path):
    async with Stack(Desk(tmp_path, rules="package rules\n").app, trace_content=True) as stack:
        await closed(await stack.start("1234.5", input=INVOICE))
    traced = str([dict(span.attributes) for span in spans()])
    assert "1234.5" in traced and IBAN not in traced
