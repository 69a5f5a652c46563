import json

import polars as pl
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from freshrec.pipeline.ingestion.parser import (
    EVENT_SCHEMA,
    MAX_ID_BYTES,
    MAX_NESTING,
    MAX_RECORD_BYTES,
    REJECT_SCHEMA,
    normalise_id,
    parse_records,
)
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.pipeline.settings.units import SECOND, wall_clock

T = 1_700_000_000
quick = hypothesis_settings(max_examples=40, derandomize=True, deadline=None, database=None)


def record(**fields):
    return json.dumps({"user_id": "u", "item_id": "i", "timestamp": T} | fields).encode()


def parse(*values, **settings):
    return parse_records(values, lambda index: f"topic:0:{index}", ReadingSettings(**settings))


def nested(depth):
    return record()[:-1] + b',"x":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


def test_every_field_is_read_and_tidied():
    parsed = parse(record(event_type=" Add To Cart ", rating="4.5", domain="books", session_id=9), record())
    assert parsed.events.schema == EVENT_SCHEMA
    assert parsed.events.rows() == [
        ("u", "i", T * SECOND, "add to cart", 4.5, "books", "9"),
        ("u", "i", T * SECOND, "", None, None, None),
    ]


def test_an_empty_batch_has_the_schemas():
    assert (parse().events.schema, parse().rejects.schema) == (EVENT_SCHEMA, REJECT_SCHEMA)


@pytest.mark.parametrize(
    ("value", "expected"),
    [(7, "7"), (7.0, "7"), (" 7.0 ", "7"), ("0054890", "0054890"), ("7.5", "7.5"), (2**70, str(2**70))],
)
def test_an_id_is_the_same_in_a_record_and_in_a_query(value, expected):
    assert parse(record(item_id=value)).events["item_id"][0] == normalise_id(value) == expected


@quick
@given(st.lists(st.text("01.-a \t\n\u00a0\u0663", max_size=5), max_size=20))
def test_normalise_id_agrees_with_the_parser(ids):
    events = parse(*(record(item_id=text, session_id=n) for n, text in enumerate(ids))).events
    assert events["item_id"].to_list() == [normalise_id(ids[int(n)]) for n in events["session_id"]]


BAD = [
    (None, "tombstone"),
    (b"", "empty"),
    (b"[1]", "not a valid JSON object"),
    (record()[:-3], "not a valid JSON object"),
    (record().replace(b'"i"', b'"\xe9"'), "not UTF-8"),
    (record(item_id="\ud800"), "not a valid JSON object"),
    (record(item_id="a\0b"), "control character"),
    (b"\0" * 9, "not a valid JSON object"),
    (record(x="x" * MAX_RECORD_BYTES), "larger than"),
    (nested(MAX_NESTING + 1), "nested"),
    (b"[" * 100_000, "nested"),
    (record(item_id="é" * (MAX_ID_BYTES // 2 + 1)), "longer than"),
    (record(item_id="1.23457E+11"), "rounded"),
    (record(user_id="NA"), "user_id is missing"),
    (record(user_id=True), "neither text nor a number"),
    (record(item_id={"id": 1}), "neither text nor a number"),
    (record(rating="good"), "rating is not a number"),
    (record(rating=10**400), "rating is not a number"),
    (record().replace(b"1700000000", b"9" * 5000), "not a valid JSON object"),
    (record(timestamp=2**63), "not a valid Unix time"),
    (record(timestamp=-(2**63)), "before 1980"),
    (record(timestamp=None), "timestamp is missing"),
    (record(visitorId="v"), "'user_id' or 'visitorId'"),
    (b"{}", "user_id is missing"),
]


@pytest.mark.parametrize(("value", "reason"), BAD, ids=[reason for _, reason in BAD])
def test_a_bad_record_is_a_storable_reject_and_its_neighbours_are_kept(value, reason):
    parsed = parse(record(), value, record())
    ((origin, given_reason, raw, _),) = parsed.rejects.rows()
    assert (parsed.events.height, origin) == (2, "topic:0:1")
    assert reason in given_reason
    assert len(raw) <= 2000
    assert "\0" not in raw


def test_records_at_the_limits_are_accepted():
    assert parse(nested(MAX_NESTING), record(x="[" * 500), record(item_id="i" * MAX_ID_BYTES)).events.height == 3


def test_a_reject_names_its_user_where_it_can():
    rejects = parse(record(user_id=7.0, timestamp="soon"), record(user_id="a\0")).rejects
    assert rejects["user_id"].to_list() == ["7", None]


def test_a_time_beyond_the_tolerance_is_rejected():
    ahead = record(timestamp=wall_clock() // SECOND + 7200)
    assert "future" in parse(ahead).rejects["reason"][0]
    assert parse(ahead, future_tolerance="3h").events.height == 1


def test_dotted_paths_reach_nested_fields():
    values = [{"who": {"id": 1}, "sku": "a", "ts": T}, {"who.id": 2, "sku": "b", "ts": T}, {"who": 3, "ts": T}]
    parsed = parse(*(json.dumps(value).encode() for value in values), columns="user=who.id")
    assert parsed.events.select("user_id", "item_id").rows() == [("1", "a"), ("2", "b")]
    assert parsed.rejects["reason"].to_list() == ["user_id is missing"]


def test_the_session_stands_in_only_for_a_missing_user():
    values = (record(user_id=None, session_id=5), record(session_id=5), record(user_id=""))
    assert parse(*values, session_as_user=True).events["user_id"].to_list() == ["session:5", "u"]


def test_the_row_filter_rejects_with_its_reason():
    values = (record(n=2), record(n=-1), record(), record(n=1, bot=True), record(n="1.5", bot=False))
    parsed = parse(*values, row_filter="n > 0 and bot != true")
    assert parsed.events.height == 2
    assert [reason.split(": ")[1] for reason in parsed.rejects["reason"]] == ["n > 0", "n > 0", "bot != true"]


anything = st.one_of(
    st.sampled_from([None, True, [], {}, T, T * 1000, T + 0.5, "7.0", "NA", "2023-11-14T22:13:20Z", "3 May 2021"]),
    st.integers(),
    st.floats(),
    st.text(max_size=12),
)
names = st.sampled_from(["user_id", "userId", "item_id", "timestamp", "date", "rating", "type", "session_id"])
records = st.one_of(
    st.dictionaries(names, anything, max_size=2).map(lambda fields: record(**fields)), st.binary(max_size=20), st.none()
)


@quick
@given(st.lists(records, min_size=1, max_size=6))
def test_a_record_is_read_the_same_in_any_batch(values):
    together = parse(*values)
    alone = [parse(value) for value in values]
    assert together.events.height + together.rejects.height == len(values)
    assert together.events.equals(pl.concat(one.events for one in alone))
    assert together.rejects.drop("origin").equals(pl.concat(one.rejects for one in alone).drop("origin"))


def test_a_bare_nan_is_no_value_and_infinity_is_no_rating():
    parsed = parse(record(item_id='"NaN" x', rating=float("nan")), record(rating=float("inf")))
    assert parsed.events.select("item_id", "rating").rows() == [('"NaN" x', None)]
    assert parsed.rejects["reason"].to_list() == ["rating is not a number"]
