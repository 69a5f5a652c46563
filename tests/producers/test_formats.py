"""Folders, archives, workbooks and the other ways in which the same rows arrive."""

import bz2
import gzip
import io
import json
import lzma
import os
import tarfile
import tempfile
import threading
import zipfile
from compression import zstd
from datetime import UTC, datetime
from uuid import UUID

import openpyxl
import polars as pl
import pytest
from typer.testing import CliRunner

from freshrec.cli import app
from freshrec.inputs import event_chunks
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.producers import json_files, lines
from freshrec.producers.files import read_events, read_items
from freshrec.producers.parts import FREE_BYTES

T = 1_700_000_000
TABLE = pl.DataFrame({"user_id": ["Zoë", "8"], "item_id": ["007", "b"], "timestamp": [T, T + 10]})
CSV = TABLE.write_csv().encode()
EXPECTED = [("Zoë", "007", T * 10**6, ""), ("8", "b", (T + 10) * 10**6, "")]


def load(*paths, **options):
    chunks = list(event_chunks(paths, ReadingSettings(**options)))
    events = [row[:4] for chunk in chunks for row in chunk.events.rows()]
    return events, {origin: reason for chunk in chunks for origin, reason, *_ in chunk.rejects.rows()}


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def written(write):
    write(file := io.BytesIO())
    return file.getvalue()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def tarred(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w:gz") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return written(book.save)


FORMATS = {
    "gzip": lambda: gzip.compress(CSV),
    "bzip2": lambda: bz2.compress(CSV),
    "xz": lambda: lzma.compress(CSV),
    "zstd in two frames": lambda: zstd.compress(CSV[:30]) + zstd.compress(CSV[30:]),
    "zip from a Mac": lambda: zipped({"log.csv": CSV, "__MACOSX/._log.csv": b"\0\5"}),
    "zip of gzips": lambda: zipped({f"{n}.gz": gzip.compress(TABLE[n].write_ndjson().encode()) for n in (0, 1)}),
    "tar": lambda: tarred({"logs/log.csv": CSV}),
    "gzipped Parquet": lambda: gzip.compress(written(TABLE.write_parquet)),
    "Arrow file": lambda: written(TABLE.write_ipc),
    "Arrow stream": lambda: written(TABLE.write_ipc_stream),
    "JSON array": lambda: TABLE.write_json(),
    "JSON array from PowerShell": lambda: json.dumps(TABLE.to_dicts(), indent=2).encode("utf-16"),
    "JSON array with NaN": lambda: json.dumps(
        [row | {"x": 'NaN" ' * 20_000, "rating": float("nan")} for row in TABLE.to_dicts()]
    ),
    "JSON array in an object": lambda: json.dumps({"count": 2, "data": TABLE.to_dicts()}),
    "JSON from jq": lambda: "\n".join(json.dumps(row, indent=2) for row in TABLE.to_dicts()),
    "workbook": lambda: workbook(Notes=[["Hello"]], Log=[["Clicks"], [], TABLE.columns, *TABLE.rows()]),
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_events_and_leaves_no_temporary_file(tmp_path, monkeypatch, name):
    path = put(tmp_path / "log", FORMATS[name]())
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert load(path) == (EXPECTED, {})
    assert list(tmp_path.iterdir()) == [path]


def test_a_json_array_is_read_in_chunks_and_records_keep_their_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(json_files, "_RECORDS_AT_ONCE", 2)
    path = put(tmp_path / "log", json.dumps([*TABLE.to_dicts(), 5]))
    assert [len(chunk.events) for chunk in read_events(path, ReadingSettings())] == [2, 0]
    assert list(load(path)[1]) == ["log:3"]


def test_a_workbook_keeps_its_dates_and_says_which_sheets_are_not_read(tmp_path, caplog):
    moment = datetime.fromtimestamp(T, UTC).replace(tzinfo=None)
    log = [["User", "SKU", "Date", "Time"], [8.0, 123456789012, moment.date(), moment.time()], [None, "a", moment]]
    path = put(tmp_path / "shop.xlsx", workbook(Log=log, Stock=[["sku", "title"], ["a", 'A 7"\tmug,\nred']]))
    assert load(path) == ([("8", "123456789012", T * 10**6, "")], {"shop.xlsx:3": "user_id is missing"})
    assert "For Stock, give --sheet" in caplog.text
    (chunk,) = read_items(path, ReadingSettings(sheet="Stock"))
    assert chunk.rows.rows() == [("a", 'A 7" mug, red')]
    with pytest.raises(FreshrecError, match="Its sheets: Log, Stock"):
        load(path, sheet="Sales")


def test_an_accent_far_into_a_file_decides_its_encoding_and_another_can_be_named(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(lines, "BLOCK_CHARS", 50_000)
    text = "user,item,time\n" + f"u,i,{T}\n" * 6000
    events, rejects = load(put(tmp_path / "log", f"{text}Zoë,€5,{T}\n".encode("cp1252")))
    assert (events[-1][:2], rejects) == (("Zoë", "€5"), {})
    assert caplog.text.count("give --encoding") == 1
    assert load(put(tmp_path / "log", f"{text}Зоя,i,{T}\n".encode("cp1251")), encoding="cp1251")[0][-1][0] == "Зоя"


@pytest.mark.parametrize("write", ["write_parquet", "write_csv", "write_ndjson"])
def test_a_partitioned_folder_gives_its_columns_however_its_files_are_named(tmp_path, write):
    root = tmp_path / "export"
    put(root / "_SUCCESS", '{"committer": "magic"}')
    parts = {"add%20to%20cart": TABLE[0], "dislike": TABLE[1], "view": TABLE.clear()}
    for name, part in parts.items():
        put(root / "day=1" / f"event_type={name}" / "part-0", written(getattr(part, write)))
        put(root / "day=1" / f"event_type={name}" / ".part-0.crc", b"crc\0")
    expected = [(*EXPECTED[0][:3], "add to cart"), (*EXPECTED[1][:3], "dislike")]
    for paths in ([root], root.glob("*"), root.glob("*/*/part*")):
        assert load(*sorted(paths)) == (expected, {})
    assert list(load(root, row_filter="day > 1")[1])[-1] == "export/day=1/event_type=dislike/part-0:" + str(
        1 + (write == "write_csv")
    )


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("_SUCCESS", "", "holds no data"), ("notes.txt", "Hello", r"notes\.txt"), ("_delta_log/0.json", "{}", "Delta")],
)
def test_a_folder_that_cannot_be_read_is_refused(tmp_path, name, content, message):
    put(tmp_path / name, content)
    with pytest.raises(FreshrecError, match=message):
        load(tmp_path)


@pytest.mark.parametrize(
    "pack",
    [
        zstd.compress,
        lambda data: zipped({"log.csv": data}),
        lambda data: zipped({"[Content_Types].xml": data}),
        lambda data: zipped({str(n): zstd.compress(data[: FREE_BYTES // 2]) for n in range(3)}),
    ],
)
def test_a_file_that_expands_too_much_is_refused_before_any_row(tmp_path, pack):
    path = put(tmp_path / "log", pack(CSV + b"\n" * FREE_BYTES))
    with pytest.raises(FreshrecError, match="max_expansion"):
        read_events(path, ReadingSettings())


def test_an_archive_writes_nothing_outside_its_own_folder(tmp_path, monkeypatch):
    path = put(tmp_path / "log", tarred({"../../escaped.csv": CSV}))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(FreshrecError, match="Cannot unpack"):
        load(path)
    assert not (tmp_path / "escaped.csv").exists()


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[CSV], daemon=True).start()
    assert load(pipe) == (EXPECTED, {})


def test_sixteen_bytes_are_a_uuid_unless_they_are_text(tmp_path):
    uuid = UUID("0f8fad5b-d9cb-469f-a165-70867728950e")
    pl.DataFrame({"user": [uuid.bytes], "item": [b"sixteen letters."], "time": T}).write_parquet(tmp_path / "log")
    assert load(tmp_path / "log")[0][0][:2] == (str(uuid), "sixteen letters.")


def test_commands_read_standard_input_and_say_what_the_catalogue_covers(sqlite_url):
    def run(command, content):
        return CliRunner().invoke(app, [command, "-", "--db", sqlite_url], input=content)

    assert run("ingest", gzip.compress(CSV)).output == "2 events accepted, 0 duplicates, 0 rejected.\n"
    assert "covers 0% of the newest events. Check" in run("items", "sku\tname\nx\tMug\n").stderr
    run("items", "sku\tname\nb\tMug\n")
    assert "covers 50% of the newest events.\n" in run("ingest", CSV).stderr
