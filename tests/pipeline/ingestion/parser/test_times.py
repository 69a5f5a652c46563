from datetime import UTC, date, datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from freshrec.pipeline.ingestion.parser import parse_frame
from freshrec.pipeline.ingestion.parser.times import read_times
from freshrec.pipeline.settings.reading import ReadingSettings

MICROS = 1_700_000_000_000_000


def read(values, **options):
    return read_times(pl.Series(values), ReadingSettings(**options)).to_list()


def test_every_spelling_of_one_moment_gives_that_moment():
    spellings = [
        *("1700000000", "1700000000000", "1700000000000000", "1700000000000000000", " 1700000000.0 ", "1.7E9"),
        *("2023-11-14T22:13:20Z", "2023-11-14T23:13:20+01:00", "2023-11-14 17:13:20-05", "2023-11-14 22:13:20"),
        *("2023-11-14 22:13:20 UTC", "2023/11/14 22:13:20", "20231114T221320Z", "2023-11-14 23:13:20 +0100"),
        *("Tue, 14 Nov 2023 22:13:20 GMT", "November 14, 2023 10:13:20 pm", "14-Nov-2023 22:13:20"),
    ]
    assert dict(zip(spellings, read(spellings), strict=True)) == dict.fromkeys(spellings, MICROS)


def test_no_microsecond_is_lost():
    values = ["1700000000.000001", "1700000000000.001", "1700000000000001999", "2023-11-14T22:13:20.000001Z"]
    assert read(values) == [MICROS + 1] * 4


def test_typed_columns():
    assert read([1_700_000_000, MICROS, None]) == [MICROS, MICROS, None]
    assert read([1_700_000_000.5, 1.7e18]) == [MICROS + 500_000, MICROS]
    assert read([datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC)], time_zone="Asia/Tokyo") == [MICROS]
    assert read([date(2023, 11, 14)]) == [1_699_920_000_000_000]


def test_the_zone_applies_only_to_times_that_name_none():
    values = ["2023-11-14 23:13:20", "2023-11-14T22:13:20Z", "1700000000", "2023-03-26 02:30:00"]
    assert read(values, time_zone="Europe/Berlin") == [MICROS, MICROS, MICROS, None]


@pytest.mark.parametrize(
    ("time_format", "value"),
    [
        ("day-first", "14.11.2023 22:13:20"),
        ("month-first", "11/14/2023 10:13:20 PM"),
        ("%d/%m/%y %H:%M:%S.%f", "14/11/23 22:13:20.0"),
        ("%Y%m%d%H%M%S", 20231114221320),
        ("%d/%m/%Y", "2023-11-14T22:13:20Z"),
    ],
)
def test_time_format(time_format, value):
    assert read([value], time_format=time_format) == [MICROS]


def test_what_is_not_a_real_event_time_is_rejected():
    values = ["0", "-5", "45244", "20231114", "202311142213", "20231114221320", "1.70001E+12", "2023-02-30"]
    values += ["01/02/2023", "01-02-23 10:00:00", "14-Nov-23", "2023-11-14 22:13:20 EST", "22:13", "1970-01-01"]
    frame = pl.DataFrame({"user": "u", "item": "i", "time": values})
    assert parse_frame(frame, ReadingSettings(), "frame").events.is_empty()


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.from_regex(r"[-+]?[0-9]{1,7}-[0-9é]{1,2}-[0-9]{1,2}[T ][0-9:.Zé+]{0,12}", fullmatch=True), min_size=1),
    st.sampled_from([None, "day-first", "%d %b %Y"]),
)
def test_no_text_raises(values, time_format):
    assert len(read(values, time_format=time_format, time_zone="America/New_York")) == len(values)


def test_the_times_of_languages_and_sql_engines():
    spellings = [
        *("2023-11-14 22:13:20 +0000 UTC", "2023-11-14 23:13:20.000 +0100 CET m=+0.000051"),
        *("2023-11-14 19:13:20 -0300 -03", "2023-11-14T23:13:20+01:00[Europe/Paris]", "2023-11-14T22:13:20Z[UTC]"),
        *("Tue Nov 14 22:13:20 UTC 2023", "Tue Nov 14 22:13:20 2023", "Tue Nov 14 23:13:20 +0100 2023"),
        *("Tue Nov 14 2023 23:13:20 GMT+0100 (Mitteleuropäische Normalzeit)", "Nov 14, 2023, 10:13:20\u202fPM"),
        *("2023-11-14 17:13:20.000 America/New_York", "2023-11-15 07:13:20 Asia/Tokyo", "2023-11-14-22.13.20.000000"),
        *("14-NOV-2023 11.13.20.000000 PM +01:00", "14/Nov/2023:22:13:20 +0000", "Nov 14 2023 10:13:20PM"),
        *("November 14th, 2023 at 11:13:20 PM UTC+1", "2023-11-15 03:43:20 GMT+5:30"),
    ]
    assert dict(zip(spellings, read(spellings), strict=True)) == dict.fromkeys(spellings, MICROS)
    assert read(["2023-11-14 22:13:20 Mars/Olympus", "Tue Nov 14 22:13:20 IST 2023"]) == [None, None]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("45244.92592593", MICROS),
        ("45244,92592593", MICROS),
        (45244, MICROS - 80_000 * 10**6),
        (20231114221320, MICROS),
        ("202311142213", MICROS - 20 * 10**6),
    ],
)
def test_a_number_that_is_a_date_is_rejected_with_the_format_that_reads_it(value, expected):
    rejects = parse_frame(pl.DataFrame({"user": "u", "item": "i", "time": [value]}), ReadingSettings(), "frame").rejects
    assert read([value], time_format=rejects["reason"][0].partition("--time-format ")[2]) == [expected]
