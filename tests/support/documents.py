"""Small PDFs and images, made on the spot."""

import io

from PIL import Image

from counterfoil import File

IBAN = "DE89 3704 0044 0532 0130 00"


def pdf(*pages, padding=b""):
    """A PDF with these lines on each page. `padding` is an object that no page uses."""
    kids = " ".join(f"{5 + 2 * number} 0 R" for number in range(len(pages)))
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R >>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>".encode(),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
        _stream(padding),
    ]
    for text in pages:
        lines = "".join(f"<{line.encode('cp1252').hex()}> Tj T* " for line in text.splitlines())
        page = "/Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] /Resources << /Font << /F 3 0 R >> >>"
        objects.append(f"<< {page} /Contents {len(objects) + 2} 0 R >>".encode())
        objects.append(_stream(f"BT /F 16 Tf 26 TL 60 760 Td {lines}ET".encode()))
    written, table = b"%PDF-1.4\n", b"0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(written)
        written += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    count = len(objects) + 1
    end = b"xref\n0 %d\n%btrailer << /Size %d /Root 1 0 R >>\nstartxref\n%d\n%%%%EOF\n"
    return written + end % (count, table, count, len(written))


def _stream(data):
    return b"<< /Length %d >>\nstream\n%b\nendstream" % (len(data), data)


def image(size=(60, 40), format="PNG"):
    written = io.BytesIO()
    Image.new("RGB", size, "teal").save(written, format)
    return written.getvalue()


def invoice(number=20417, **options):
    text = f"Harbour Freight Ltd\nInvoice INV-{number}\n\nTotal: € 6,000.00\nPay to {IBAN}"
    return File(pdf(text, "Terms: 30 days.", **options), name=f"invoice-{number}.pdf")
