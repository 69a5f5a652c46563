import polars as pl
import pytest

from freshrec.inputs import item_chunks
from freshrec.pipeline.data.schemas import EVENT_SCHEMA, ITEM_SCHEMA, NO_COLUMNS
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.interest import interest
from freshrec.pipeline.ingestion.parser import parse_frame, parse_graph
from freshrec.pipeline.settings import load_settings
from freshrec.pipeline.settings.reading import ReadingSettings

DEFAULTS = ReadingSettings()
T = 1_700_000_000


def test_a_frame_is_read_whatever_its_types_and_blank_rows_are_not_rows():
    frame = pl.DataFrame(
        {
            "CustomerID": [17850.0, None, float("nan")],
            "page": [{"sku": "007"}, {"sku": None}, {"sku": "b"}],
            "Timestamp": pl.Series([T, None, T], dtype=pl.UInt32),
            "event": pl.Series(["View", None, "buy"], dtype=pl.Categorical),
        }
    )
    parsed = parse_frame(frame, ReadingSettings(columns="item=page.sku"), "orders")
    assert parsed.events.rows() == [("17850", "007", T * 10**6, "view", None, None, None)]
    assert parsed.rejects.select("origin", "reason").rows() == [("orders:3", "user_id is missing")]


def test_an_empty_frame_gives_no_events():
    assert parse_frame(pl.DataFrame(schema=EVENT_SCHEMA), DEFAULTS, "frame").events.shape == (0, 7)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"user": [1], "item": [1]}, "--columns time=…"),
        ({"user_id": [1], "visitor_id": [1], "item": [1], "time": [T]}, "'user_id' or 'visitor_id'"),
        ({"user": [[1]], "item": [1], "time": [T]}, "cannot hold user_id"),
        ({"user": [1], "item": [1], "time": pl.Series([T], dtype=pl.Float32)}, "cannot hold timestamp"),
    ],
)
def test_a_frame_that_cannot_be_read_is_refused(columns, message):
    with pytest.raises(FreshrecError, match=message):
        parse_frame(pl.DataFrame(columns), DEFAULTS, "frame")


def test_items_are_read_and_bad_ones_named():
    frame = pl.DataFrame(
        {
            "id": ["7.0", "b", "c", "d"],
            "name": [" Mug ", "", "C", "D"],
            "genres": ["Home | Gifts|Home", None, "", ""],
            "domain": ["shop", None, None, None],
            "hidden": ["YES", "", "perhaps", "0"],
            "available_from": ["2023-11-14T22:13:20Z", "", "", "20231114"],
            "available_until": ["9999-12-31", None, None, None],
        }
    )
    (parsed,) = item_chunks(frame, DEFAULTS, NO_COLUMNS)
    assert parsed.rows.schema == ITEM_SCHEMA
    assert parsed.rows.rows() == [
        ("7", "Mug", ["Home", "Gifts"], "shop", True, T * 10**6, 253_402_214_400_000_000),
        ("b", None, [], None, False, None, None),
    ]
    assert parsed.rejects["origin"].to_list() == ["table:3", "table:4"]


def test_items_have_only_the_columns_given_and_ignore_the_layout_of_events():
    settings = ReadingSettings(columns="user=1,item=2,time=3", row_filter="Quantity > 0")
    (parsed,) = item_chunks(pl.DataFrame({"item_id": [1], "hidden": [True]}), settings, NO_COLUMNS)
    assert parsed.rows.to_dicts() == [{"item_id": "1", "hidden": True}]


def test_an_edge_needs_all_three_parts():
    parsed = parse_graph(pl.DataFrame({"head": [1, 2], "relation": "by", "tail": ["e:x", ""]}), DEFAULTS, "graph")
    assert parsed.rows.rows() == [("1", "by", "e:x")]
    assert parsed.rejects["reason"].to_list() == ["tail is missing"]


def test_interest_follows_types_and_ratings():
    events = pl.DataFrame(
        {
            "event_type": ["", "skipper", "buy", "order_cancelled", "removefromcart", "impression", "buy"],
            "rating": [None, 3.0, None, None, None, None, 2.0],
        }
    )
    assert events.select(interest(DEFAULTS)).to_series().to_list() == [1, 1, 1, 0, 0, 0, 1]
    weights = events.select(interest(ReadingSettings(type_weights="Buy=3,impression=0.5", min_rating=3)))
    assert weights.to_series().to_list() == [1, 1, 3, 0, 0, 0.5, 0]
    assert weights.dtypes == [pl.Float32]


def test_columns_come_from_the_environment_as_text(monkeypatch):
    monkeypatch.setenv("FRESHREC_COLUMNS", "user=Visitor No, timestamp=3")
    assert load_settings().columns == {"user": "Visitor No", "time": "3"}


@pytest.mark.parametrize(
    "flag",
    [
        {"columns": "usr=1"},
        {"columns": "user"},
        {"time_format": "dd/mm/yyyy"},
        {"time_format": "%d/%m/%Y %I:%M"},
        {"time_format": "%F %S"},
        {"time_format": "%F %T %Z"},
        {"time_zone": "localtime"},
        {"time_zone": "Berlin"},
        {"row_filter": "Quantity"},
        {"type_weights": "buy=-1"},
    ],
)
def test_a_wrong_setting_is_refused_by_name(flag):
    with pytest.raises(FreshrecError, match=next(iter(flag))):
        load_settings(**flag)


@pytest.mark.parametrize(
    ("types", "weight"),
    [
        ("ProductRemoved BookingCancelled refundIssued productImpression HideListing view_item_list", 0),
        ("ProductViewed returning_visit unblock Blockbuster refundable_fare select_promotion", 1),
    ],
)
def test_a_type_counts_the_same_without_breaks_between_its_words(types, weight):
    frame = pl.DataFrame({"user": "u", "item": "i", "time": T, "type": types.split()})
    assert set(parse_frame(frame, DEFAULTS, "frame").events.select(interest(DEFAULTS)).to_series()) == {weight}
