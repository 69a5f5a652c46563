"""Events whose fields are nested, or that have a list of items. Records and tables follow the same rules."""

import json
from types import SimpleNamespace

import polars as pl
import pytest
from kafka import TopicPartition

from freshrec.consumers.feeds import EVENTS
from freshrec.consumers.wire import Decoder
from freshrec.pipeline.ingestion.parser import parse_frame, parse_records
from freshrec.pipeline.ingestion.parser.rows import MAX_ITEMS
from freshrec.pipeline.settings.reading import ReadingSettings

T = 1_700_000_000
BASE = {"user_id": "u", "timestamp": T}


@pytest.fixture(params=["records", "table"])
def parse(request):
    def parse(*records, **options):
        settings = ReadingSettings(**options)
        if request.param == "table":
            parsed = parse_frame(pl.DataFrame(records), settings, "row")
        else:
            parsed = parse_records([json.dumps(one).encode() for one in records], lambda n: f"row:{n + 1}", settings)
        events = [(user, item, time // 10**6 - T, kind) for user, item, time, kind, *_ in parsed.events.rows()]
        return events, parsed.rejects.select("origin", "reason").rows()

    return parse


@pytest.mark.parametrize(
    ("fields", "columns"),
    [
        ({"item_id": ["a", "b"]}, ""),
        ({"basket": ["a", "b"]}, "item=basket"),
        ({"lines": [{"sku": "a"}, {"sku": "b"}], "params": [{"type": "x", "user": "y"}]}, ""),
        ({"lines": [{"code": "a"}, {"code": "b"}]}, "item=lines.code"),
        ({"order": {"lines": [{"product": {"id": "a"}}, {"product": {"id": "b"}}]}}, ""),
        ({"orders": [{"lines": [{"sku": "a"}]}, {"lines": [{"sku": "b"}]}]}, ""),
    ],
)
def test_a_list_of_items_gives_an_event_for_each(parse, fields, columns):
    assert parse(BASE | fields, columns=columns) == ([("u", "a", 0, ""), ("u", "b", 0, "")], [])


@pytest.mark.parametrize(
    ("fields", "columns"),
    [
        ({"steps": [{"n": "a", "ts": T, "type": "view"}, {"n": "b", "ts": T + 1, "type": "hide"}]}, "item=steps.n"),
        ({"s": [{"n": "a", "t": T, "k": "view"}, {"n": "b", "t": T + 1, "k": "hide"}]}, "item=s.n,time=s.t,type=s.k"),
        ({"item": ["a", "b"], "time": [T, T + 1], "type": ["view", "hide"]}, ""),
    ],
)
def test_each_element_may_have_its_own_time_and_type(parse, fields, columns):
    assert parse({"user": "u"} | fields, columns=columns) == ([("u", "a", 0, "view"), ("u", "b", 1, "hide")], [])


def test_no_list_or_element_vanishes_from_the_counts(parse):
    lists = [[], ["a", None, "(not set)"], None, ["a"] * (MAX_ITEMS + 1)]
    events, rejects = parse(*(BASE | {"item_id": items} for items in lists))
    assert events == [("u", "a", 0, "")]
    assert rejects[:4] == [(f"row:{n}", "item_id is missing") for n in (1, 2, 2, 3)]
    assert rejects[4:] == [("row:4", "an event has over 10,000 items")]
    ((_, reason),) = parse({"user": "u", "item": ["a", "b"], "time": [T]})[1]
    assert "differ in length" in reason


def test_a_tracker_s_views_and_orders_are_read_together(parse):
    view = {"userId": None, "anonymousId": "v", "event": "Viewed", "properties": {"product_id": "a", "type": "shoe"}}
    order = {"userId": "u", "anonymousId": "v", "event": "Ordered", "properties": {"products": [{"product_id": "b"}]}}
    events, rejects = parse(*({"type": "track", "timestamp": T} | one for one in (view, order)))
    assert (events, rejects) == ([("v", "a", 0, "viewed"), ("u", "b", 0, "ordered")], [])


@pytest.mark.parametrize(
    ("record", "columns"),
    [
        (BASE | {"item": "a", "FeedbackType": "hide"}, ""),
        (BASE | {"item": "a", "event": "interaction", "type": "hide"}, ""),
        ({"type": "shop.v1", "data": BASE | {"item": "a", "event_type": "hide"}}, ""),
        ({"after": BASE | {"item": "a", "type": "hide"}}, ""),
        (BASE | {"data": {"code": "a", "action": "hide"}}, "item=data.code"),
    ],
)
def test_the_type_is_not_overlooked(parse, record, columns):
    assert parse(record, columns=columns) == ([("u", "a", 0, "hide")], [])


def test_each_kafka_partition_gets_the_times_of_its_own_events():
    def records(items, time):
        value = json.dumps({"user": "u", "item": items, "time": time}).encode()
        return [SimpleNamespace(topic="t", partition=0, offset=0, value=value)]

    polled = {TopicPartition("t", 0): records(["a", None, "b"], T), TopicPartition("t", 1): records("c", T + 1)}
    times = EVENTS.prepare(polled, Decoder(None), ReadingSettings()).times
    assert [list(own // 10**6) for own in times.values()] == [[T, T], [T + 1]]
