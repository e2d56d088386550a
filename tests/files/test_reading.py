"""What a file is taken for, and what is read from it."""

import io
import zlib

import pytest
from PIL import Image
from pydantic import BaseModel
from pydantic_core import to_json

from counterfoil import File, Refused
from counterfoil.core.files import FILE_BYTES, collected
from counterfoil.documents import examine
from tests.support.documents import IBAN, image, invoice, pdf


def test_an_id_changes_with_the_bytes_the_name_or_the_type_and_with_nothing_else():
    same = [File(b"a", name="a.txt"), File(b"a", name="C:\\tmp\\a.txt", media_type="Text/Plain; charset=x")]
    others = [File(b"b", name="a.txt"), File(b"a", name="b.txt"), File(b"a", name="a.txt", media_type="a/b")]
    assert len({file.id for file in same}) == 1
    assert len({file.id for file in same + others}) == 4


def test_a_name_cannot_hold_a_path_a_line_break_or_a_change_of_direction():
    assert File(b"a", name="../../in\r\nvoice\u202efdp.exe").name == "in  voicefdp.exe"


def test_a_file_is_written_as_its_id_and_found_at_any_depth():
    class Mail(BaseModel):
        attachments: list[File]

    one, two, three = (File(data) for data in (b"1", b"2", b"3"))
    with collected() as met:
        text = to_json([Mail(attachments=[one]), {"a": (two,)}, Mail(attachments=[three]).model_dump()])
    assert met == [one, two, three]
    assert (
        text.decode()
        == f'[{{"attachments":["{one.id}"]}},{{"a":["{two.id}"]}},{{"attachments":["{three.id}"]}}]'
    )


def test_an_endless_file_on_disk_is_refused_and_a_missing_one_is_named(tmp_path):
    with (tmp_path / "huge.pdf").open("wb") as huge:
        huge.truncate(1000 * FILE_BYTES)
    with pytest.raises(Refused, match="is over 25 MB"):
        File.from_path(tmp_path / "huge.pdf")
    with pytest.raises(Refused, match=r"nothing\.pdf: No such file"):
        File.from_path(tmp_path / "nothing.pdf")


async def test_a_pdf_is_known_by_its_bytes_and_gives_its_text():
    found = await examine(File(invoice().data, name="scan.png", media_type="text/html"))
    assert (found.findings.kind, found.findings.pages) == ("pdf", 2)
    assert all(part in found.text for part in (IBAN, "€ 6,000.00", "Terms: 30 days."))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_text_reads_the_same_however_it_was_saved(encoding):
    text = f"Empfänger;Konto;Betrag\nMüller & Söhne GmbH;{IBAN};1.234,50\nGrüße aus München, vielen Dank\n"
    assert (await examine(File(text.encode(encoding), name="list.csv"))).text == text


async def test_a_large_photo_gets_a_copy_that_providers_take_and_a_small_one_needs_none():
    large, small = await examine(File(image((9000, 3000), "JPEG"))), await examine(File(image()))
    assert Image.open(io.BytesIO(large.smaller_copy)).size == (2000, 667)
    assert (small.smaller_copy, small.findings.viewable.sha256) == (b"", small.file.sha256)


def inflating_pdf():
    """Two megabytes that unpack to two gigabytes."""
    packer = zlib.compressobj(9)
    first, block = (packer.compress(b" " * 2**24) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    packed = first + block * 127
    start, _, rest = pdf("x").rpartition(b"<< /Length")
    stream = b"<< /Filter /FlateDecode /Length %d >>\nstream\n%b\n" % (len(packed), packed)
    return start + stream + rest[rest.index(b"endstream") :]


@pytest.mark.parametrize("make", [lambda: b"%PDF-1.7\nnothing", lambda: image()[:60], inflating_pdf])
async def test_a_file_that_cannot_be_read_says_why_and_goes_to_no_provider(make):
    found = (await examine(File(make()))).findings
    assert found.problem and found.viewable is None
