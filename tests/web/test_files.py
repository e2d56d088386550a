"""Uploading files, and serving them to those who may see their run."""

import pytest

from counterfoil import File
from counterfoil.core.files import FILE_BYTES
from counterfoil.web.paths import run_path
from tests.support.bank import ANA, BO
from tests.support.documents import IBAN, invoice
from tests.web.office import OUTSIDER, pay_invoice, text_of

INVOICE = invoice()
SCRIPTED = File(
    b"<svg xmlns='http://www.w3.org/2000/svg'><script>alert(1)</script></svg>",
    name='"><img src=x onerror=alert(1)>.svg',
)


def parts(*files):
    return [("files", (file.name, file.data, file.media_type)) for file in files]


@pytest.fixture(scope="module")
def item(office):
    return office.item(pay_invoice(), files=[INVOICE, SCRIPTED])


def test_a_start_and_a_message_take_files_as_a_form(office):
    api, large = office.api(ANA), invoice(2, padding=bytes(3_000_000))
    form = {"agent": "payables", "task": office.script()}
    run_id = api.post("/api/runs", data=form, files=parts(large)).json()["id"]
    office.ended(run_id)
    assert api.post(f"/api/runs/{run_id}/messages", data={"text": "More."}, files=parts(INVOICE)).is_success
    assert [each["id"] for each in api.get(f"/api/runs/{run_id}/files").json()] == [large.id, INVOICE.id]
    assert api.get(f"/api/runs/{run_id}/files/{large.id}").content == large.data
    assert api.post("/api/runs", data=form | {"tsak": "x"}, files=parts(INVOICE)).status_code == 422


def test_an_upload_is_refused_before_its_end_if_it_is_too_large_or_has_no_token(office):
    sent = []

    def body():
        yield b'--b\r\nContent-Disposition: form-data; name="files"; filename="big.pdf"\r\n\r\n'
        for _ in range(FILE_BYTES // 2**20 + 2):
            sent.append(1)
            yield bytes(2**20)  # and no last boundary, so a parser that waits for the end answers 400

    headers = {"content-type": "multipart/form-data; boundary=b"}
    reply = office.api(ANA).post("/api/runs", content=body(), headers=headers)
    assert reply.status_code == 413 and "'big.pdf' is over 25 MB" in reply.json()["detail"]
    assert office.stranger().post("/api/runs", content=body(), headers=headers).status_code == 401


def test_only_those_who_may_see_the_run_get_its_files(office, item):
    path = f"{run_path(item.run_id)}/files/{INVOICE.id}"
    elsewhere = f"{run_path(office.start(by=OUTSIDER).id)}/files/{INVOICE.id}"
    approver, outsider = office.browser(BO), office.browser(OUTSIDER)
    for ending in "", "/download", "/pages/2":
        assert approver.get(path + ending).status_code == 200
        assert [outsider.get(each + ending).status_code for each in (path, elsewhere)] == [404, 404]
        assert office.stranger().get(path + ending).status_code == 303
    assert [office.api(who).get(f"/api{path}").status_code for who in (BO, OUTSIDER)] == [200, 404]
    assert office.api(OUTSIDER).get(f"/api{run_path(item.run_id)}/files").status_code == 404
    assert approver.get(f"{path}/pages/3").status_code == 404


def test_a_files_own_bytes_leave_only_as_a_download_and_its_name_and_text_stay_text(office, item):
    browser, path = office.browser(BO), f"{run_path(item.run_id)}/files/{SCRIPTED.id}"
    for reply in browser.get(f"{path}/download"), office.api(BO).get(f"/api{path}"):
        assert (reply.content, reply.headers["content-type"]) == (SCRIPTED.data, "application/octet-stream")
        assert reply.headers["content-disposition"].startswith("attachment; filename*=UTF-8''%22%3E")
        assert reply.headers["x-content-type-options"] == "nosniff"
    assert browser.get(f"{path}/pages/1").status_code == 404
    for page in map(browser.get, (path, f"/items/{item.id}", run_path(item.run_id))):
        assert SCRIPTED.name in text_of(page)
        assert "<img src=x" not in page.text and "<script>alert" not in page.text
    assert IBAN in text_of(browser.get(f"/items/{item.id}"))
