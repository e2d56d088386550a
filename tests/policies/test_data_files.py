from decimal import Decimal

import pytest

from counterfoil.policies.sources import read_sources


def read(folder, text):
    (folder / "rules.rego").write_text("package rules\n")
    (folder / "data.yaml").write_text(f"cap: {text}\n")
    return read_sources([folder])


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("10_000", 10_000),
        ("1_000.50", 1000.5),
        ("0500", 500),
        ("0x10", 16),
        ("5e3", 5000),
        ('!!int "5"', 5),
        ("12345678901234567.89", Decimal("12345678901234567.89")),
        ('"10_000"', "10_000"),
        ("NO", "NO"),
        ("2027-01-31", "2027-01-31"),
    ],
)
def test_a_limit_is_the_number_that_was_written_and_text_stays_text(tmp_path, text, value):
    assert read(tmp_path, text).data == {"cap": value}


@pytest.mark.parametrize(("text", "why"), [(".inf", "not a finite number"), ("[1", "line 1")])
def test_data_that_rules_could_not_compare_is_refused(tmp_path, text, why):
    [problem] = read(tmp_path, text).problems
    assert why in problem.message
