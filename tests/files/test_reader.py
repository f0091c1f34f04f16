import csv
import gzip
import io
import json
from contextlib import suppress
from zoneinfo import ZoneInfo

import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from pool_stream.config.loader import parse
from pool_stream.domain.errors import UsageError
from pool_stream.domain.limits import MAX_LINE_CHARS, SAMPLE_ROWS
from pool_stream.domain.records.decoder import TopicDecoder
from pool_stream.domain.records.sources import Source
from pool_stream.files.checks import check_rows
from pool_stream.files.reader import read_batches, read_records
from pool_stream.files.rows import Hints
from tests.fuzz.targets import piped

POOLS = parse("""
pools:
  v: {labels: {risk: 0, views: 0, flag: false, code: "", tags: []}, score: risk, queues: {q: }}
  w: {labels: {risk: ""}, score: 1, queues: {q: }}
""").pools


def read(content, kind="recalls", pool_id="v", notes=None, step=10**9, **hints):
    """Each row as its record, or as `line: problem`."""
    note = (notes if notes is not None else []).append
    with piped(content.encode() if isinstance(content, str) else content, step):
        rows = list(read_records("-", kind, pool_id, POOLS, Hints(**hints), note))
    return [f"{row.line}: {row.problem}" if row.problem else json.loads(row.value) for row in rows]


def column(name, *cells, delimiter=",", **hints):
    rows = read(table([["item_id", name], *(["a", cell] for cell in cells)], delimiter=delimiter), **hints)
    return [row if isinstance(row, str) else (row | row.get("labels", {})).get(name) for row in rows]


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


CSV = """\
item_id,risk,flag,recalled_at,title
007,0.5,true,2026-12-25T10:00:00Z,Café
7301234567890123456,1234.25,false,2026-01-02T15:04:00Z,
"""
RECORDS = [
    {
        "pool_id": "v",
        "item_id": "007",
        "recalled_at": "2026-12-25T10:00:00.000Z",
        "labels": {"risk": 0.5, "flag": True, "title": "Café"},
    },
    {
        "pool_id": "v",
        "item_id": "7301234567890123456",
        "recalled_at": "2026-01-02T15:04:00.000Z",
        "labels": {"risk": 1234.25, "flag": False},
    },
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


def with_dates(first, second):
    return CSV.replace("2026-12-25T10:00:00Z", first).replace("2026-01-02T15:04:00Z", second)


SPELLINGS = {
    "csv": CSV,
    "tsv": CSV.replace(",", "\t"),
    "semicolons": "sep=;\n"
    + CSV.replace(",", ";").replace(".", ",").replace(";1234", ";1.234").replace("true", "WAHR"),
    "title": 'Export, "final\n\nitem_id of each video,,,,\n' + CSV,
    "empty rows": CSV.replace("\n", "\n\n,,,,\n"),
    "trailing delimiters": CSV.replace("\n", ",,\n"),
    "padded": CSV.replace(",", " , "),
    "quoted and padded": table(csv.reader(CSV.splitlines()), quoting=csv.QUOTE_ALL, lineterminator="\n").replace(
        '",', '" , '
    ),
    "headers": CSV.replace("item_id,risk,flag,recalled_at", '"Item\nID",labels.RISK,Flag,recalledAt'),
    "formatted": CSV.replace("007", '="007"').replace("0.5", "50%").replace("1234.25", '"1,234.25"'),
    "booleans": CSV.replace("true", "TRUE").replace("false", "0"),
    "joined": "".join(CSV.splitlines(keepends=True)[index] for index in (0, 1, 0, 2)),
    "us dates": with_dates("12/25/2026 10:00 AM", "1/2/26 3:04:00 PM"),
    "european dates": with_dates("25/12/2026 10:00", "02/01/2026 15:04"),
    "dotted dates": with_dates("25.12.2026 10:00:00", "2026/01/02 16:04:00+01"),
    "named months": with_dates('"Fri, 25 Dec 2026 10:00:00 GMT"', '"January 2, 2026 3:04 pm"'),
    "digits": with_dates("20261225100000", "1767366240"),
    "json lines": LINES,
    "json lines with gaps": "\n" + LINES.replace("\n", " \n\n").replace('"pool_id": "v", ', "").rstrip(),
    "json lines with commas": LINES.replace("\n", ",\n"),
    "json array": json.dumps(RECORDS, ensure_ascii=False),
    "indented array": json.dumps(RECORDS, indent=2),
    "indented objects": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
}


@pytest.mark.parametrize("way", SPELLINGS)
def test_a_file_saved_any_ordinary_way_gives_the_same_records(way):
    for line_end in ("\n", "\r\n", "\r"):
        for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"):
            content = SPELLINGS[way].replace("\n", line_end).encode(encoding)
            assert read(content) == read(content, step=3) == read(gzip.compress(content)) == RECORDS


texts = st.text(st.characters(codec="utf-8") | st.sampled_from(',;"\r\n'), min_size=1).filter(
    lambda text: text == text.strip() and not text.startswith('="')
)


@given(
    st.lists(st.tuples(texts, st.floats(allow_nan=False, allow_infinity=False))),
    st.sampled_from(",\t|"),
    st.integers(1, 40),
)
def test_what_a_csv_writer_wrote_is_read_back(rows, delimiter, step):
    content = table([("item_id", "code", "risk"), *(("a", *row) for row in rows)], delimiter=delimiter)
    assert [tuple(record["labels"].values()) for record in read(content, step=step)] == rows


@given(st.lists(st.text(), min_size=1), st.sampled_from([None, 1]), st.integers(1, 40))
def test_json_is_cut_at_the_right_places_whatever_its_strings_hold(ids, indent, step):
    records = [{"pool_id": "v", "item_id": item_id, "payload": [1.5e-7, None]} for item_id in ids]
    assert read(json.dumps(records, indent=indent), step=step) == records
    assert read("\n".join(json.dumps(record, ensure_ascii=False) for record in records), step=step) == records


def test_labels_take_the_type_that_their_pool_declares():
    rows = read("pool_id,item_id,risk\nv,1,010\nw,2,010\n,3,NA\n")
    assert [row.get("labels") for row in rows] == [{"risk": 10}, {"risk": "010"}, None]
    assert column("tags", '["a", 1]', "['a']", "a|b", "a, 2", "[]") == [["a", 1], ["a"], ["a", "b"], ["a", 2], []]
    assert column("payload", '{"a": 1}', "http://x", "[draft]") == [{"a": 1}, "http://x", "[draft]"]


def test_undeclared_labels_are_typed_only_where_nothing_is_lost():
    kept = ["007", "12e3", "1,2", "1,234", "10.100.200.250", "NA", "+44"]
    assert column("x", *kept, "0.5", str(2**70), "TRUE") == [*kept, 0.5, 2**70, True]
    assert column("x", "0,5", "1.234", delimiter=";") == [0.5, "1.234"]


def test_the_other_numbers_in_the_file_tell_its_decimal_mark():
    assert column("risk", "1,234", "0.5") == [1234, 0.5]
    assert column("risk", "1,234", "1.234", "0,5", delimiter=";") == [1.234, 1234, 0.5]
    assert column("risk", "1.234") == [1.234]


def test_what_reads_two_ways_is_refused_until_an_option_decides():
    assert "could be 1234 or 1.234; pass --decimal" in column("risk", "1,234")[0]
    assert "pass --decimal" in column("risk", "1.234", delimiter=";")[0]
    assert column("risk", "1,234", decimal="comma") == [1.234]
    assert "pass --dates" in column("recalled_at", "01/02/2026")[0]
    assert column("recalled_at", "01/02/2026", dates="dmy") == ["2026-02-01T00:00:00.000Z"]
    assert "not a real date" in column("recalled_at", "13/02/2026", dates="mdy")[0]


def test_times_without_a_zone():
    summer, repeated = column("recalled_at", "2026-07-01 12:00", "2026-10-25 02:30", timezone=ZoneInfo("Europe/Paris"))
    assert summer == "2026-07-01T10:00:00.000Z" and "change of the clocks" in repeated


def test_ids_that_went_through_floats():
    assert [row["item_id"] for row in read("item_id\n1.0\n20.0\n")] == ["1", "20"]
    assert [row["item_id"] for row in read("item_id\n1.0\n1.1\n12e34\n")] == ["1.0", "1.1", "12e34"]
    assert "rounded this id" in read("item_id\n7301234567890123776.0\n")[0]


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        (b"7.3E+18,1,", "column 1 ('item_id'): a spreadsheet has rounded this id to '7.3E+18'"),
        (b'"7,30123E+18",1,', "column 1 ('item_id'): a spreadsheet has rounded"),
        (b"a,#DIV/0!,", "column 2 ('risk'): '#DIV/0!' is not a number"),
        (b"a,1,1.44202E+12", "column 3 ('recalled_at'): '1.44202E+12' is a spreadsheet's number"),
        (b"a,1,46351.5", "column 3 ('recalled_at'): '46351.5' is a spreadsheet's number"),
        (b"a,0,5,1", "the row has 4 cells and the header has 3"),
        (b"Total: 2 rows", "the row has 1 cells"),
        (b'"a"b,1,', "a quote is out of place"),
        (b"\xff,1,", "the row holds bytes that are not text"),
    ],
)
def test_a_bad_row_is_refused_by_line_and_the_rest_are_read(row, problem):
    first, bad, last = read('item_id,risk,recalled_at\n"é\n1",1,\n'.encode() + row + b"\nz,1,\n")
    assert (first["item_id"], last["item_id"]) == ("é\n1", "z")
    assert bad.startswith(f"4: {problem}")


def test_a_bad_json_line_is_refused_by_line_and_column():
    rows = read('# export\n{"item_id": "é" 1}\n{"x": "' + "x" * 2 * MAX_LINE_CHARS + '"}\r\n[1]\n{"item_id": 1}')
    assert [row[:2] for row in rows[:4]] == ["1:", "2:", "3:", "4:"]
    assert "at column 17" in rows[1] and "longer than" in rows[2] and rows[4:] == [{"item_id": 1, "pool_id": "v"}]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("id,risk\n1,2\n", ":1: no header with a column 'item_id'.*'id', 'risk'.*--column"),
        ("item_id,RISK,Risk\n1,2,3\n", ":1: columns 2 and 3 are both 'risk'"),
        ("item_id,Item ID\n", ":1: columns 1 and 2 are both 'item_id'"),
        ('item_id,x\n1,"a\n2,b\n', ":2: a quote opens in this row"),
        ('[\n{"item_id": 1},\n {"item_id": x}]', ":3: not valid JSON.* column 14"),
        ('[{"item_id": 1},', "never closed"),
        (b"PK\x03\x04....", "spreadsheet"),
        (gzip.compress(CSV.encode(), mtime=0)[:-20], "cut short"),
    ],
)
def test_a_file_that_cannot_be_read_is_an_error(content, words):
    with pytest.raises(UsageError, match=words):
        read(content)


def test_a_table_needs_a_pool():
    with pytest.raises(UsageError, match="pass --pool"):
        read("item_id\n1\n", pool_id=None)


def test_columns_can_be_named():
    columns = {"pool_id": "site", "item_id": "id", "risk": "p"}
    expected = [{"pool_id": "v", "item_id": "1", "labels": {"risk": 0.5}}]
    assert read("Site,id,p,item_id\nv,1,0.5,9\n", pool_id=None, columns=columns) == expected
    assert read('{"site": "v", "id": "1", "p": 0.5}', pool_id=None, columns=columns) == expected


def test_a_column_with_the_name_of_a_field_can_be_made_a_label():
    (record,) = read("item_id,action\n1,edit\n", columns={"labels.action": "action"})
    assert record == {"pool_id": "v", "item_id": "1", "labels": {"action": "edit"}}


def test_outcomes_have_no_labels():
    assert read("item_id,status,verdict,reviewer\n1,closed,keep,x\n", "outcomes") == [
        {"pool_id": "v", "item_id": "1", "status": "closed", "verdict": "keep"}
    ]


def test_each_assumption_is_told_once():
    read((",item_id,rsk,recalled_at\n" + "0,é,1,2026-01-01 10:00\n" * 3).encode("cp1252"), notes=(notes := []))
    read('{"item_id": 1, "risk": 2}\n' * 3, notes=notes)
    for words, note in zip(("Windows-1252", "no name", "UTC", "'risk'", 'outside "labels"'), notes, strict=True):
        assert words in note


def test_a_code_page_is_found_late_in_the_file_or_named():
    assert read(("item_id\n" + "x" * 100_000 + "\né\n").encode("cp1252"))[-1]["item_id"] == "é"
    assert read("item_id\nЯ\n".encode("cp1251"), encoding="cp1251")[0]["item_id"] == "Я"


ID_LISTS = st.lists(st.text("ab5é£ÅÃ©€", min_size=1, max_size=5), min_size=2, max_size=5)
LAYOUTS = {
    "csv": ("item_id,n\n", "{},{}\n", ""),
    "json lines": ("", '{{"item_id": "{}", "labels": {{"n": {}}}}}\n', ""),
    "json array on one line": ("[", '{{"item_id": "{}", "labels": {{"n": {}}}}},', "]"),
}


def ids_by_row(content, step):
    """The ids of the rows that are read, by their label `n`. An error ends the list."""
    found = {}
    decoder = TopicDecoder("recalls", [Source("file")])

    def take(rows):
        for checked in check_rows(rows, decoder, POOLS, 0):
            found.update({one.event.labels.get("n"): one.event.item_id for one in checked.results if one.event})

    with piped(content, step), suppress(UsageError):
        read_batches("-", "recalls", "v", POOLS, Hints(), lambda note: None, take)
    return found


@pytest.mark.parametrize("layout", LAYOUTS)
@given(
    ids=ID_LISTS,
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "cp1252"]),
    place=st.integers(0, 200),
    stray=st.integers(0x80, 0xFF),
    step=st.sampled_from([1, 7, 10**6]),
)
@example(ids=["a", "josé"], encoding="utf-8", place=0, stray=0xE9, step=1)
@example(ids=["a", "josé"], encoding="utf-8", place=28, stray=0xE9, step=1)
@example(ids=["a", "josé"], encoding="utf-8", place=70, stray=0xE9, step=10**6)
@example(ids=["1.0", "20.0"], encoding="utf-8", place=0, stray=0xE9, step=10**6)
def test_a_stray_byte_never_changes_another_rows_id(layout, ids, encoding, place, stray, step):
    start, row, end = LAYOUTS[layout]
    codec = encoding.removesuffix("-sig")
    # `Ã©` in Windows-1252 is also `é` in UTF-8, so such a file has no one reading even without a stray byte.
    assume(
        codec == "utf-8"
        or all(text.isascii() or "\ufffd" in text.encode(codec).decode(errors="replace") for text in ids)
    )
    rows = [row.format(item_id, n).encode(codec) for n, item_id in enumerate(ids)]
    clean = ids_by_row(start.encode(encoding) + b"".join(rows) + end.encode(), step)
    assert [item_id.removesuffix(".0") for item_id in clean.values()] == [text.removesuffix(".0") for text in ids]

    at, hit = divmod(place, len(rows))
    rows[hit] = rows[hit][:at] + bytes([stray]) + rows[hit][at:]
    damaged = ids_by_row(start.encode(encoding) + b"".join(rows) + end.encode(), step)
    for n in clean.keys() - {hit}:
        # A byte after the end of a line is the start of the next row.
        if not (n == hit + 1 and rows[hit][-1] == stray):
            assert damaged.get(n, clean[n]) == clean[n]


def test_utf8_rows_below_a_stray_byte_are_refused_with_the_cause():
    content = b"item_id,x\na,\xe9\nb,1\n" + "josé,1\n".encode()
    _, plain, refused = read(content, notes=(notes := []))
    assert plain["item_id"] == "b" and refused.startswith("4: the row holds bytes that are not text")
    assert any("stray byte" in note and "--encoding utf-8" in note for note in notes)
    assert read(content, encoding="utf-8")[2]["item_id"] == "josé"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le"])
@pytest.mark.parametrize("item_id", ["£5x", "ÅÄÖ", "é" * 40, "“x” 5€"])
def test_an_id_need_not_look_like_prose(item_id, encoding):
    assert read(f"item_id\n{item_id}\n".encode(encoding))[0]["item_id"] == item_id


@pytest.mark.parametrize("name", ["Total", "TOTAL:", "Grand Total", "Summe", "Total (2 rows)"])
@pytest.mark.parametrize("below", ["", "\n,\n", "Average,1.5\n", "Exported today,\n", "item_id,risk\n3.0,1\n"])
def test_a_row_of_totals_at_the_end_is_refused(name, below):
    rows = read(f"item_id,risk\n1,1\n2,2\n{name},3\n{below}")
    assert [row["item_id"] for row in rows[:2]] == ["1", "2"]
    assert rows[2].startswith(f"4: '{name}' ends the table, so it looks like a row of totals")


def test_a_row_of_totals_does_not_change_how_ids_are_read():
    assert read("item_id,risk\n1.0,1\nTotal,1\n")[0]["item_id"] == "1"


def test_an_item_may_be_called_total_above_another():
    assert [row["item_id"] for row in read("item_id,risk\ntotal,1\ntotally,2\n")] == ["total", "totally"]


@pytest.mark.parametrize(("start", "row"), [("item_id\n", "1\n"), ("", '{"item_id":1}\n'), ("[", '{"item_id":1},')])
def test_rows_come_before_the_file_is_read_to_its_end(start, row):
    with piped((start + row * 1000 * SAMPLE_ROWS).encode(), 4096) as source:
        next(read_records("-", "recalls", "v"))
        assert source.tell() <= 65_536


@pytest.mark.parametrize("content", ["", "\n\n", "[]", "item_id,risk\n"])
def test_an_empty_file_has_no_rows(content):
    assert read(content) == []
