import io
import re
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest

from tests.support.dataset_files import load, load_with_warnings, pairs, refusal, results

CLEAN = [("Capital, please?", "Bogotá"), ('Say "hi"', "3,10")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'query,expected\n"Capital, please?",Bogotá\n"Say ""hi""","3,10"\n'),
        ("a.csv", '\ufeffQuery ; Expected;;\r\n;;;\r\nCapital, please?;Bogotá;;\r\n\r\n"Say ""hi""";3,10;;\r\n;;;\r\n'),
        ("a.CSV", 'Questions, 2024;\nOwner;QA\n;\nquery;expected\nCapital, please?;Bogotá\nSay "hi";3,10'),
        ("a.csv", 'sep=|\nquery|expected\nCapital, please?|Bogotá\nquery|expected\nSay "hi"|3,10'),
        ("a.csv", 'query, expected\n "Capital, please?", Bogotá \nSay "hi", "3,10"'),
        ("a.tsv", 'query\texpected\nCapital, please?\tBogotá\n"Say ""hi"""\t3,10'),
    ],
)
def test_a_sheet_as_people_save_it_reads_as_a_clean_one(tmp_path, name, text):
    cases, warnings = load_with_warnings(tmp_path, name, text)
    assert (pairs(cases), warnings) == (CLEAN, [])
    assert all(case.metadata == {} for case in cases)


def test_another_encoding_is_read_when_named(tmp_path):
    assert load(tmp_path, "a.csv", "query\nPerú".encode("utf-16"), encoding="utf-16")[0].query == "Perú"


def test_quotes_are_text_in_a_tsv_that_does_not_quote(tmp_path):
    assert pairs(load(tmp_path, "a.tsv", 'query\texpected\n"Hi," she said\t1')) == [('"Hi," she said', "1")]


@pytest.mark.parametrize("header", ["", "question\tanswer\n"])
def test_columns_by_position_with_or_without_a_header(tmp_path, header):
    cases = load(tmp_path, "a.tsv", f"{header}a, b\t\nc, d\t2,125", columns={"query": "1", "expected": "2"})
    assert pairs(cases) == [("a, b", None), ("c, d", "2,125")]


def test_mapped_headers_are_found_below_a_title(tmp_path):
    text = "Reviews;;\nTexto;Etiqueta;Nivel\nbueno;POSITIVO;1"
    [case] = load(tmp_path, "a.csv", text, columns={"query": "texto", "expected": "Etiqueta"})
    assert (case.query, case.expected, case.metadata) == ("bueno", "POSITIVO", {"Nivel": 1})


def test_cells_hold_lists_flags_and_checks(tmp_path):
    text = (
        "query;contexts;tags;critical;checks;response\n"
        'a;[\'x\', "it\'s"];p, q;TRUE;"json\nregex:a,b";r\n'
        'b;[1] Smith [2];["p"];;[json, {length: {max: 5}}];\n'
    )
    first, second = load(tmp_path, "a.csv", text)
    assert (first.context, first.tags, first.critical) == (["x", "it's"], ("p", "q"), True)
    assert (second.context, second.tags, second.critical) == ("[1] Smith [2]", ("p",), False)
    assert [one["response"] for one in results(tmp_path, "a.csv", text, provider="recorded")] == ["r", ""]
    assert [str(check) for check in first.checks + second.checks] == ["json", "regex:a,b", "json", "length (max=5)"]


def test_a_column_without_a_header_is_left_out_with_a_warning(tmp_path):
    cases, warnings = load_with_warnings(tmp_path, "a.csv", ",query,expected\n0,a,b")
    assert (pairs(cases), cases[0].metadata) == ([("a", "b")], {})
    assert "a column has no header" in warnings[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("query,expected\na,b\nHello, you,c", "a.csv:3: the row has 3 cells, not 2"),
        ('query,expected\n"a,b\nc,d', "a.csv:2: a cell starts with a quote"),
        ("query,expected,expected\na,b,c", "two columns are called 'expected'"),
        ("query,expect\na,b", "a.csv:1: unknown key 'expect'"),
        ("What is 2+2?,4\nWhat is 3+3?,6", "query=1 for a table with no header"),
    ],
)
def test_an_ambiguous_sheet_is_refused(tmp_path, text, message):
    assert message in refusal(tmp_path, "a.csv", text)


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def saved(book):
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def test_workbook_cells_are_read_as_shown(tmp_path):
    cells = [
        (4.0, "General", "4"),
        (0.1 + 0.2, "General", "0.3"),
        (3.1, "0.00", "3.10"),
        (7, "000", "007"),
        (0.125, "0%", "13%"),
        (-1234.5, '"$"#,##0.00', "-$1,234.50"),
        (-5, "#,##0_);[Red](#,##0)", "(5)"),
        (2.5, "0.0# [$€-407]", "2.5 €"),
        (12345, "0.00E+00", "1.23E+04"),
        (True, "General", "TRUE"),
        (date(2024, 1, 2), "mm-dd-yy", "2024-01-02"),
        (date(2024, 1, 2), "d mmm yyyy", "2 Jan 2024"),
        (datetime(2024, 1, 2, 15, 4), "dd/mm/yyyy h:mm AM/PM", "02/01/2024 3:04 PM"),
        (time(14, 0), "hh:mm", "14:00"),
        (timedelta(hours=30), "[h]:mm", "30:00"),
        (timedelta(minutes=90, seconds=5), "[mm]:ss", "90:05"),
        (timedelta(hours=30, seconds=5), '[h]"h "mm"m "ss', "30h 00m 05"),
        ("a_x000D_\nb", "@", "a\nb"),
    ]
    book = workbook(["Title"], [], ["query", "expected"], *[["q", value] for value, _, _ in cells])
    for line, (_, number_format, _) in enumerate(cells, 4):
        book.active.cell(line, 2).number_format = number_format
    cases = load(tmp_path, "a.xlsx", saved(book))
    assert [case.expected for case in cases] == [text for _, _, text in cells]
    assert results(tmp_path, "a.xlsx", saved(book))[0]["location"]["line"] == 4


def test_a_merged_cell_belongs_to_each_of_its_rows(tmp_path):
    book = workbook(["query", "expected"], ["a", "yes"], ["b"], ["c"])
    book.active.merge_cells("B2:B3")
    assert pairs(load(tmp_path, "a.xlsx", saved(book))) == [("a", "yes"), ("b", "yes"), ("c", None)]


def test_the_sheet_with_the_cases_is_chosen_and_the_others_are_named(tmp_path):
    book = workbook(["Read me"])
    sheet = book.create_sheet("Cases")
    sheet.append(["query", "expected"])
    sheet.append(["a", "b"])
    cases, warnings = load_with_warnings(tmp_path, "a.xlsx", saved(book))
    assert pairs(cases) == [("a", "b")]
    assert re.search("'Cases'.*Sheet", warnings[0])


def test_a_workbook_that_cannot_be_read_is_refused(tmp_path):
    unsaved = saved(workbook(["query", "expected"], ["a", "=1+1"]))
    assert "a.xlsx:2: the formula in B2 has no saved value" in refusal(tmp_path, "a.xlsx", unsaved)
    assert "cannot read the workbook" in refusal(tmp_path, "a.xlsx", b"query,expected")


def test_a_zip_bomb_is_refused_before_it_is_unpacked(tmp_path):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("xl/sharedStrings.xml", " ")
        archive.filelist[0].file_size = 2**30
    assert "unpacks past the limit of 256 MB" in refusal(tmp_path, "a.xlsx", content.getvalue())
