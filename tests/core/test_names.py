import pytest

from counterfoil.core.names import loose


@pytest.mark.parametrize(
    "written",
    [
        "inv-107",
        "INV107",
        " INV 107\n",
        "INV_107.",
        "INV\u2011107",  # non-breaking hyphen
        "INV\u2212107",  # minus
        "INV-\u200b107",  # zero-width space
        "\ufeffIN\u00adV-107\ufe0f\u3164",  # byte order mark, soft hyphen, variation selector, filler
        "\uff29\uff2e\uff36-\uff11\uff10\uff17",  # full width
        "\u0406\u039dV-107",  # Cyrillic and Greek capitals
        "\u0130NV-107",  # as Turkish capitalises it
        "INV-\u0661\u0660\u0667",  # Arabic-Indic digits
        "lNV-1O7",
    ],
)
def test_a_name_is_near_what_a_reader_would_take_for_it(written):
    assert loose(written) == loose("INV-107")


@pytest.mark.parametrize(
    ("one", "other"),
    [("INV-107", "INV-108"), ("INV-107", "INV-170"), ("A-1", "B-1"), ("東京", "京都"), ("काम", "कम")],
)
def test_other_letters_and_digits_make_another_name(one, other):
    assert loose(one) != loose(other)


def test_loose_names_stay_as_they_are_stored():
    assert loose("Müller & Söhne, INV-7") == "mu11ers0hne1nv7"
