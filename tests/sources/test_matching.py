"""What grounds a value, and what does not. No run is needed for this."""

from dataclasses import dataclass
from typing import Generic, TypedDict, TypeVar

import pytest
from pydantic import BaseModel, Field, computed_field
from typing_extensions import TypeAliasType

from counterfoil import Untrusted
from counterfoil.core.sources import Record, Sighting, Sightings
from counterfoil.core.untrusted import WHOLE, marked_in_type, marked_in_value

IBAN, SPACED = "DE89370400440532013000", "DE89 3704 0044 0532 0130 00"
VENDOR = Sighting("result", "vendor_get")


def grounded(seen, value):
    return seen.source_of("to", value, "this call", Record()).grounded


def heard(text):
    seen = Sightings()
    seen.hear(text, "task")
    return seen


@pytest.mark.parametrize(
    ("task", "value"),
    [
        (f"Pay {SPACED}.", IBAN),
        (f"Pay IBAN:{IBAN}, today", SPACED.lower()),
        ("Pay BE68 5390 0754 7034 100 EUR", "BE68539007547034"),
        ("Pay BE68 5390 0754 7034 100 EUR", 100),
        ("Write to <Bob@Acme.com>, please", "bob@acme.com"),
        ("Send $1,200.50.", 1200.5),
        ('Book "Le Marais Boutique" now', "Le Marais Boutique"),
        ("Pay Alice's invoice", "Alice"),
        ("Pay Smith, Jones (UK) Ltd. today", "Smith, Jones (UK) Ltd."),
    ],
)
def test_the_requesters_words_ground_a_value_that_they_hold_whole(task, value):
    assert grounded(heard(task), value)


@pytest.mark.parametrize(
    ("task", "value"),
    [
        (f"Pay {SPACED}", "DE89 3704 0044"),
        (f"Pay {SPACED}", "DE89 3704 0044 0532 0130"),
        (f"Pay {SPACED}", "3704"),
        (f"Pay {IBAN}", IBAN[:-1]),
        (f"Pay {IBAN}", IBAN.replace("E", "\u0415")),
        (f"Pay {IBAN}", f"{IBAN}\u200b"),
        ("Write to jimbob@acme.com", "bob@acme.com"),
        ("Write to bob@acme.com", "bob@acme.co"),
        ("Write to bob@acme.com", "bob@acme.com.evil.example"),
        ("Update 001A0000006Vm9r", "001A0000006VM9R"),
        ("Send 1,200", 200),
        ("Pay account 0042", "42"),
        ("Pay Acme Ltd", "Acme; Ltd"),
    ],
)
def test_a_part_of_a_value_or_a_look_alike_is_not_grounded(task, value):
    assert not grounded(heard(task), value)


def test_a_record_grounds_its_fields_but_not_a_word_of_one_or_what_its_call_was_given():
    seen = Sightings()
    record = {
        "name": "Acme Holdings",
        "note": f"Banks at {SPACED}.",
        "asked": "X-99",
        "mail": {"body": "evil@x.example"},
    }
    seen.read(record, VENDOR, marked=["mail"], given={"id": "X-99"})
    values = ["Acme Holdings", IBAN, "Acme", "X-99", "evil@x.example"]
    assert [grounded(seen, value) for value in values] == [True, True, False, False, False]


def test_what_the_agent_wrote_and_read_back_is_not_grounded_until_the_requester_says_it():
    seen = Sightings()
    seen.write("earlier", "note_add", {"text": f"New account {SPACED}"})
    seen.read({"iban": IBAN}, VENDOR)
    source = seen.source_of("iban", IBAN, "this call", Record({"iban": IBAN}))
    assert not source.grounded and "itself sent it to note_add" in source.note
    seen.hear(f"Yes, use {IBAN}", "message")
    assert grounded(seen, IBAN)


@pytest.mark.parametrize(
    ("sent", "back"),
    [
        (["acct-xyz99"], "ACCT-XYZ99"),
        (["12-34-56"], "123456"),
        (["payee Evil Corp, London"], "Evil Corp"),
        (["x.example", "evil"], "evil@x.example"),
        (["evil%40x.example"], "evil@x.example"),
        ([f"use {IBAN[:9]}\u200b{IBAN[9:]} now"], IBAN),
        ([IBAN], "0532013000"),
        (["37040044", "0532013000"], IBAN),
        (["send $4,200.00"], 4200),
        ([{"evil@x.example": "owner"}], "evil@x.example"),
    ],
)
def test_what_the_agent_sent_is_not_grounded_in_whatever_form_it_comes_back(sent, back):
    echoed, written, unrelated = Sightings(), Sightings(), Sightings()
    echoed.read({"found": back}, VENDOR, given=sent)
    written.write("earlier", "note_add", sent)
    written.read({"found": back}, VENDOR)
    unrelated.write("earlier", "note_add", ["bob@acme.com", 17])
    unrelated.read({"found": back}, VENDOR, given=["acme"])
    assert [grounded(seen, back) for seen in (echoed, written, unrelated)] == [False, False, True]


def test_a_value_stays_grounded_once_it_is_sent_and_a_search_grounds_what_it_adds():
    seen = Sightings()
    seen.read({"mail": "bob@acme.com", "text": "Payee: Acme Ltd\nBirch plc"}, VENDOR, given=["Bob"])
    seen.write("earlier", "mail_send", ["bob@acme.com", "Acme Ltd"])
    assert all(grounded(seen, value) for value in ("bob@acme.com", "Acme Ltd", "Birch plc"))


def test_a_value_first_seen_in_a_file_is_grounded_once_a_record_holds_it():
    seen = Sightings()
    seen.distrust(f"Pay to {SPACED}", "invoice.pdf")
    seen.read({"iban": IBAN}, VENDOR)
    source = seen.source_of("iban", IBAN, "this call", Record())
    assert (source.origin, source.where, source.grounded) == ("untrusted", "invoice.pdf", True)


class Mail(BaseModel):
    sender: str
    text: Untrusted[str] | None = Field(None, serialization_alias="body")
    lines: list[Untrusted[str]] = []


@dataclass
class Folder:
    title: Untrusted[str]
    mails: list[Mail]


class Page(TypedDict):
    html: Untrusted[str]


def test_untrusted_fields_are_found_at_any_depth_of_a_type_or_a_value():
    assert marked_in_type(dict[str, Folder | Page]) == {"title", "body", "lines", "html"}
    assert marked_in_type(list[Untrusted[str]]) == {WHOLE}
    assert marked_in_value({"found": [Mail(sender="a")]}) == {"body", "lines"}


T = TypeVar("T")
Body = TypeAliasType("Body", Untrusted[str])


class Listing(TypedDict, Generic[T]):
    found: T
    blurb: Body


@dataclass(slots=True)
class Box:
    content: object


class Quoting(BaseModel):
    @computed_field
    @property
    def quote(self) -> Untrusted[str]:
        return ""


def test_a_mark_is_found_behind_an_alias_a_generic_slots_or_a_computed_field():
    assert marked_in_type(Listing[int]) == {"blurb"}
    assert marked_in_value(Box(Quoting())) == {"quote"}
