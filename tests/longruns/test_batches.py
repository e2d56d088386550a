import pytest

from counterfoil import Refused
from counterfoil.client.batches import plan

CLEAN = "invoice,supplier,amount,due\n007,Café Ltd,1234.50,2026-03-04\n8,Birch,20,2026-11-30\n"
TEMPLATE = "Pay {supplier} {amount} by {due}."


@pytest.fixture
def planned(tmp_path):
    def planned(content, template=TEMPLATE, name="rows.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return plan("clerk", tmp_path / name, template, **options)

    return planned


def work(entries):
    return sorted((entry.run_id, entry.task) for entry in entries)


@pytest.mark.parametrize("template", [TEMPLATE, None])
@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Invoices for March,,,\n,,,\n" + CLEAN + ",,,\n\n",
        CLEAN.replace("\n", ",,\n").replace(",B", ", B"),
        'Due ,Supplier,AMOUNT,invoice\n2026-11-30,"Birch",20,8\n2026-03-04,Café Ltd,"1234.50",007',
        '{"invoice": 8, "supplier": "Birch", "amount": 20, "due": "2026-11-30"}\n\n'
        '{"invoice": "007", "supplier": "Café Ltd", "amount": "1234.50", "due": "2026-03-04"}\n',
    ],
)
def test_a_file_gives_the_same_runs_however_it_was_saved(planned, saved, template):
    assert work(planned(saved, template)) == work(planned(CLEAN, template))


@pytest.mark.parametrize("id_column", [None, "invoice"])
@pytest.mark.parametrize(
    "row",
    [
        "7;Café Ltd;1234.5;3/4/2026",
        "7;Café Ltd;1.234,50;04.03.26",
        "7.00;CAFÉ LTD;1,234.50;4-Mar-26",
        "7;Café Ltd;1 234,5;2026-03-04 00:00:00",
    ],
)
def test_a_row_keeps_its_run_when_a_spreadsheet_respells_it(planned, row, id_column):
    [entry] = planned(f"invoice;supplier;amount;due\n{row}\n", None, id_column=id_column)
    assert entry.run_id == planned(CLEAN, None, id_column=id_column)[0].run_id


@pytest.mark.parametrize("id", ["01007", "1 007", "1\u202f007,00", "1.007", "1,007.00", "1'007"])
def test_an_id_keeps_its_run_when_a_spreadsheet_groups_its_digits(planned, id):
    assert planned(f"ref;amount\n{id};5\n", None, id_column="ref")[0].run_id == "clerk-1007"


def test_rows_that_differ_get_their_own_runs(planned):
    amounts = ["1", "10", "100", "1000", "0.1", "0.01", "1.5", "15", "-1", "1001"]
    assert len(planned("amount\n" + "\n".join(amounts), None)) == len(amounts)
    assert planned(CLEAN, batch="april")[0].run_id != planned(CLEAN)[0].run_id


def test_a_first_row_of_words_is_work_unless_the_rest_are_numbers(planned):
    assert len(planned("name,city\nAna,Oslo\nBo,Rome\n", None)) == 2
    assert len(planned("ref,amount\nnone,5\n12,6\n", None)) == 2


def test_cells_stay_text_and_a_template_without_columns_is_given_the_row(planned):
    assert planned("a,b\n{b},2\n", "{{x}} {a}")[0].task == "{x} {b}"
    assert planned("b,a\n2,1\n", "Check this.")[0].task == 'Check this.\n\n{"a":"1","b":"2"}'


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (CLEAN + "9,Birch,20.00,2026-11-30\n", {}, "Lines 3 and 4 have nothing that tells them apart"),
        (CLEAN + "7,Elm,1,2026-01-01\n", {"id_column": "invoice"}, "Lines 2 and 4 have the same invoice"),
        (CLEAN + "9,Elm,,2026-01-01\n", {}, "Line 4: There is no value for 'amount'"),
        (CLEAN + "9,Elm, Oak,1,2026-01-01\n", {}, "Line 4 has a value under no heading"),
        (CLEAN + '9,"Elm,1,2026-01-01\n', {}, "Line 4 is not valid CSV"),
        (CLEAN + "Exported on Monday\n", {"template": None}, "Line 4 is not split into columns"),
        (CLEAN + "Total,,1254.50,\n", {"template": None}, "Line 4 looks like a row of totals"),
        (CLEAN.replace("due\n", "due\nno.,name,EUR,date\n"), {}, "Line 2 looks like units"),
        (CLEAN.replace("due\n", "due\n,,(m2),\n"), {"template": None}, "Line 2 looks like units"),
        (CLEAN + "1.2E+15,Elm,1,2026-01-01\n", {"id_column": "invoice"}, "Store that column as text"),
        (CLEAN + "a~b,Elm,1,2026-01-01\n", {"id_column": "invoice"}, "Line 4: A run's id cannot hold"),
        (CLEAN, {"template": "{amount.upper}"}, "no column 'amount.upper'"),
        (CLEAN, {"template": "Pay {"}, "The template will not do"),
        (CLEAN.replace("invoice", "Amount"), {}, "names the column 'amount' twice"),
        (CLEAN.encode("cp1252"), {}, "CSV UTF-8"),
        (CLEAN.encode("utf-16"), {}, "CSV UTF-8"),
        ("invoice,supplier,amount,due\n", {}, "no rows"),
        ("", {}, "no rows"),
        (
            '{"a": 1}\n{"a": 2, "a": 3}\n',
            {"template": None},
            "Line 2 is not a JSON object .The key 'a' is given twice",
        ),
    ],
)
def test_a_file_that_is_wrong_or_unclear_is_refused_with_the_cause(planned, content, options, cause):
    with pytest.raises(Refused, match=cause):
        planned(content, **options)
