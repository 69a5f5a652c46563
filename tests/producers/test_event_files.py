import gzip
import os
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import polars as pl
import pytest

from freshrec import Freshrec
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.parser import MAX_RECORD_BYTES
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.producers import columnar, lines
from freshrec.producers.files import describe, read_events
from tests.spellings import FORMS

T = 1_700_000_000
EVENTS = f"user_id,item_id,timestamp\nJosé,007,{T}\n8,b,{T + 10}\n"
EXPECTED = [("José", "007", T * 10**6), ("8", "b", (T + 10) * 10**6)]


def load(path, **options):
    chunks = list(read_events(path, ReadingSettings(**options)))
    events = [row[:3] for chunk in chunks for row in chunk.events.rows()]
    return events, {origin: reason for chunk in chunks for origin, reason, *_ in chunk.rejects.rows()}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_what_the_clean_file_gives(write, form):
    assert load(write(FORMS[form](EVENTS))) == (EXPECTED, {})


@pytest.mark.parametrize(
    "text",
    [
        f"userId,movieId,rating,timestamp\n1,007,4.0,{T}\n",
        f"user_id:token\titem_id:token\ttimestamp:float\n1\t007\t{T}.0\n",
        f"timestamp,visitorid,event,itemid,transactionid\n{T}000,1,view,007,\n",
        'StockCode,Description,InvoiceDate,CustomerID\n007,"MUG, 7"" TALL",2023-11-14 22:13:20,1.0\n',
        f"date,USER_ID,ITEM_ID,TIMESTAMP\n2020-01-01,1,007,{T}\n",
        f"1::007::5::{T}\n",
        f"1\t007\t5\t{T}\n",
        f'\n{{"userId": 1, "sku": "007", "ts": {T}}}\n\n',
    ],
)
def test_usual_layouts_load_by_themselves(write, text):
    assert load(write(text)) == ([("1", "007", T * 10**6)], {})


TIME_FORMS = {
    "s": lambda step: T + step,
    "ms": lambda step: (T + step) * 10**3,
    "us": lambda step: (T + step) * 10**6,
    "ns": lambda step: (T + step) * 10**9,
    "no zone": lambda step: datetime.fromtimestamp(T + step, UTC).strftime("%F %T"),
    "zone": lambda step: datetime.fromtimestamp(T + step, timezone(timedelta(hours=-5))).isoformat(),
}


def test_five_shuffled_events_ten_seconds_apart_come_back_in_order_from_any_form_of_time(write, store_url):
    # Neither the file's order nor the ids' is the true one.
    steps = {"b": 30, "e": 0, "c": 40, "a": 10, "d": 20}
    with Freshrec(store_url) as rec:
        for user, form in TIME_FORMS.items():
            rec.ingest(write("user,item,time\n" + "".join(f"{user},{item},{form(n)}\n" for item, n in steps.items())))
            history = [(event["item_id"], event["timestamp"]) for event in rec.history(user)]
            assert history == [(item, (T + 10 * n) * 10**6) for n, item in enumerate("eadbc")], user


def test_an_anonymous_row_is_a_reject_unless_its_session_may_stand_in(write):
    path = write(f"session_id;user_id;item_id;timestamp\n1;NA;a;{T}\n2;;b;{T}\n2;7;c;{T}\n")
    assert load(path) == ([("7", "c", T * 10**6)], dict.fromkeys(["log:2", "log:3"], "user_id is missing"))
    events, rejects = load(path, session_as_user=True)
    assert ([user for user, _, _ in events], rejects) == (["session:1", "session:2", "7"], {})


def test_the_row_filter_leaves_out_returns(write):
    path = write(f"StockCode,Quantity,InvoiceDate,CustomerID\na,6,{T},1\nb,-1,{T},1\n")
    events, rejects = load(path, row_filter="Quantity > 0")
    assert (events, rejects) == ([("1", "a", T * 10**6)], {"log:3": "left out by the row filter: Quantity > 0"})


@pytest.mark.parametrize("header", ["", "Clicks\n", "when,who,what\n", "Clicks,,\ntime,user,item\n"])
def test_positions_work_with_or_without_a_header(write, header):
    path = write(f"{header}{T},José,007\n{T + 10},8,b\n")
    assert load(path, columns="user=2,item=3,time=1") == (EXPECTED, {})


def test_a_bad_first_row_is_not_taken_for_a_header(write):
    events, rejects = load(write(f"1,2,never\n1,2,{T}\n"), columns="user=1,item=2,time=3")
    assert (len(events), list(rejects)) == (1, ["log:1"])


REFUSED = [
    (f"5,17,pv,{T}\n", f"(?s)--columns user=…,item=…,time=….*5,17,pv,{T}"),
    (f"user_id,customer_id,item_id,time\n1,2,3,{T}\n", "'user_id' or 'customer_id'"),
    ("user,item,time\n1,2,01/02/2023\n", "'01/02/2023' at log:2.*--time-format"),
    ("user,item,time\n1,2,13/02/2023\n1,2,02/13/2023\n", "disagree.*--time-format"),
    (f'{{"who": 1, "item": 2, "time": {T}}}\n', "--columns user=…"),
    ('{\n "user": 1\n}\n', "--columns item=…,time=…"),
    ('[{"user": 1},', "not valid JSON, or is cut short"),
    (f'{{"user": 1, "asin": 2, "parent_asin": 3, "time": {T}}}\n', "'asin' or 'parent_asin'"),
    ("user,item,time\n,,\n", "empty but for its header"),
    ("[ ]", "log is empty"),
    ('[{"a":' + "[" * 200 + "]" * 200 + "}]", "nested more than 100 deep"),
    ("user,item,time\n1,2,3\n".encode("utf-16-le"), "give --encoding"),
    (EVENTS.encode() + b"Zo\xeb,1,2\n", "mixes UTF-8"),
    (b"PK\x03\x04", "Cannot unpack"),
    (b"Obj\x01\x04", "an Avro file"),
    (b"\xd0\xcf\x11\xe0", "an xls workbook"),
    (b"PAR1 and nothing more", "not a sound Parquet file"),
    (gzip.compress(EVENTS.encode())[:-10], "cut short"),
    ("\n\n", "is empty"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_a_whole_file_problem_is_raised_before_any_chunk(write, content, message):
    with pytest.raises(FreshrecError, match=message):
        read_events(write(content), ReadingSettings())


def test_a_missing_file_or_named_column_is_refused(write, tmp_path):
    with pytest.raises(FreshrecError, match="does not exist"):
        load(tmp_path / "absent.csv")
    with pytest.raises(FreshrecError, match="no column 'Quantity'; correct row_filter"):
        load(write(EVENTS), row_filter="Quantity > 0")


def test_a_late_day_above_twelve_settles_the_order_for_the_whole_file(write, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_CHARS", 32)
    events, _ = load(write("user,item,time\n" + "u,i,11/01/2023 0:00\n" * 3 + "u,i,11/14/2023 22:13\n"))
    assert [events[0][2], events[-1][2]] == [1_698_796_800 * 10**6, (T - 20) * 10**6]


@pytest.mark.parametrize("block_chars", [70_000, lines.BLOCK_CHARS])
def test_bad_rows_are_named_by_line_and_good_ones_kept(write, monkeypatch, block_chars):
    monkeypatch.setattr(lines, "BLOCK_CHARS", block_chars)
    body = [
        "user,item,time,note",
        f'a,1,{T},"two\nlines"',
        f"NA,2,{T},",
        f'b,"3,{T},',
        f"c,4,{T},",
        f'd,"5,{T},',
        f"e,6,{T},one,too many",
        f"Jos\xe9,7,{T},",
        "f,8",
        f"g,9,{T}," + "x" * 2 * MAX_RECORD_BYTES,
        "user,item,time,note",
        f'h,10,{T},7" tall',
    ]
    events, rejects = load(write("\n".join(body).encode("latin-1")), encoding="utf-8")
    assert [item for _, item, _ in events] == ["1", "4", "10"]
    expected = {4: "missing", 5: "quote", 7: "quote", 8: "cells", 9: "UTF-8", 10: "missing", 11: "longer", 12: "header"}
    assert list(rejects) == [f"log:{line}" for line in expected]
    assert all(word in rejects[f"log:{line}"] for line, word in expected.items())


def test_parquet_is_read_in_chunks_and_rows_keep_their_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(columnar, "CHUNK_ROWS", 2)
    pl.DataFrame({"user": [1, 2, None], "item": 5, "time": T}).write_parquet(tmp_path / "a[1].parquet")
    events, rejects = load(tmp_path / "a[1].parquet")
    assert (len(events), rejects) == (2, {"a[1].parquet:3": "user_id is missing"})


def test_describe(write):
    text = f"Visitor,SKU,Time,Event\n1,a,{T},view\n2,a,{T + 5},buy\n2,b,{T + 1},view\n,b,{T},view\n"
    summary = describe(write(text), ReadingSettings())
    assert summary.columns == {"user_id": "Visitor", "item_id": "SKU", "timestamp": "Time", "event_type": "Event"}
    assert (summary.events, summary.rejected) == (3, 1)
    assert (summary.first_time, summary.last_time) == (T * 10**6, (T + 5) * 10**6)
    assert (summary.types, summary.top_items) == ({"view": 2, "buy": 1}, {"a": 2, "b": 1})
    assert summary.first_rejects == (("log:5", "user_id is missing", f",b,{T},view"),)


@pytest.mark.skipif("FRESHREC_DATA" not in os.environ, reason="FRESHREC_DATA names no folder of real logs")
@pytest.mark.parametrize(("name", "count"), [("movietweetings", 141_695), ("online-retail", 406_829)])
def test_real_logs_load_whole(name, count):
    summary = describe(Path(os.environ["FRESHREC_DATA"], name, "events.csv.gz"), ReadingSettings())
    assert (summary.events, summary.rejected) == (count, 0)


@pytest.mark.parametrize("titles", [('"Big', "b", '12"'), ('"Big', '12"', "c"), ('"Big', "b", "c"), ('a"', '"', '"')])
@pytest.mark.parametrize("row", ["u\t{n}\t{T}\t{title}\n", "u\t{title}\t{n}\t{T}\n"])
def test_stray_quotes_between_tabs_are_text(write, titles, row):
    header = row.format(n="item", T="time", title="title").replace("u", "user")
    events, rejects = load(write(header + "".join(row.format(n=n, T=T, title=one) for n, one in enumerate(titles))))
    assert ([item for _, item, _ in events], rejects) == (["0", "1", "2"], {})


def test_stray_quotes_between_commas_swallow_no_row(write):
    events, rejects = load(write(f'user,item,time,title\nu,1,{T},"Big\nu,2,{T},b\nu,3,{T},12"\n'))
    assert ([item for _, item, _ in events], list(rejects)) == (["2", "3"], ["log:2"])


def test_tabs_are_found_among_stray_quotes_and_commas(write):
    text = "".join(f'u\t{title}\t{{"a":"b, c"}}\t{n}\t{T}\n' for n, title in enumerate(['"Big', "b", "c"]))
    assert [item for _, item, _ in load(write(text), columns="user=1,item=4,time=5")[0]] == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("user,item,Time,Date\nu,i,22:13:20,2023-11-14\n", ""),
        ("user,item,Order Date,Order Time\nu,i,14/11/2023,10:13:20 PM\n", ""),
        (f"user,item,date,time\nu,i,2023-11-14,{T}\n", ""),
        ("u,i,2023-11-14,22:13:20\n", "user=1,item=2,time=3+4"),
        ('{"user": "u", "item": "i", "event_date": "2023-11-14", "event_time": "22:13:20"}', ""),
    ],
)
def test_a_date_and_a_time_of_day_are_joined(write, text, columns):
    assert load(write(text), columns=columns) == ([("u", "i", T * 10**6)], {})


@pytest.mark.parametrize(("columns", "warnings"), [("", 1), ("type=signal", 0), ("type=", 0)])
def test_a_negative_type_in_a_column_that_is_not_read_is_pointed_out(write, caplog, columns, warnings):
    load(write(f"user,item,time,signal\nu,i,{T},like\nu,j,{T},ThumbsDown\n"), columns=columns)
    assert caplog.text.count("'ThumbsDown', but no column was found for the type") == warnings


def test_a_list_of_items_in_a_cell_gives_an_event_for_each(write):
    cells = ["['a', 'b']", "[c]", "[]", '[{"sku": "d"}]', "[7]"]
    events, rejects = load(write(pl.DataFrame({"user": "u", "item": cells, "time": T}).write_csv()))
    assert [item for _, item, _ in events] == ["a", "b", "[c]", "7"]
    assert (rejects.pop("log:4"), list(rejects)) == ("item_id is missing", ["log:5"])
