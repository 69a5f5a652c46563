import polars as pl
import pytest

from freshrec.pipeline.data.schemas import EVENT_SCHEMA, GRAPH_SCHEMA, ITEM_SCHEMA
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.pipeline.settings.units import DAY
from freshrec.producers.files import read_events, read_graph, read_items
from freshrec.producers.simulator import CATEGORIES, THEMES, Shop, simulate

SHOP = Shop(new_interest_at=Shop.start + 28 * DAY)
SMALL = Shop(users=50, items=100, events=500, days=3)


@pytest.fixture(scope="module")
def simulation():
    return simulate(SHOP)


@pytest.fixture(scope="module")
def events(simulation):
    items = simulation.items.select("item_id", "available_from", category=pl.col("categories").list.first())
    return simulation.events.join(items, on="item_id")


def test_the_seed_decides_everything():
    assert simulate(SMALL).events.equals(simulate(SMALL).events)
    assert not simulate(SMALL).events.equals(simulate(Shop(50, 100, 500, 3, seed=1)).events)


def test_events_are_as_many_as_asked_in_order_and_rarely_repeats(simulation, events):
    assert simulation.events.schema == EVENT_SCHEMA
    assert (simulation.items.schema, simulation.graph.schema) == (ITEM_SCHEMA, GRAPH_SCHEMA)
    assert simulation.events["timestamp"].is_sorted()
    assert events["timestamp"].is_between(SHOP.start, SHOP.end, closed="left").all()
    assert (events["available_from"] <= events["timestamp"]).all()
    assert events.n_unique(["user_id", "item_id", "timestamp"]) == events.height == SHOP.events
    assert events.n_unique(["user_id", "item_id"]) > 0.95 * SHOP.events


def test_a_planted_interest_shows_only_after_its_moment(simulation, events):
    gained = simulation.interests.filter(pl.col("since") > SHOP.start)
    assert gained["since"].unique().to_list() == [SHOP.new_interest_at]
    assert gained.height == pytest.approx(SHOP.new_interest_share * SHOP.users, rel=0.15)
    theirs = events.join(gained, on="user_id", suffix="_new")
    share = (pl.col("category") == pl.col("category_new")).mean()
    shares = dict(theirs.group_by(pl.col("timestamp") >= pl.col("since")).agg(share).rows())
    assert shares[False] < 0.02
    assert shares[True] > 0.35


def test_one_domain_predicts_the_other(simulation):
    held = set(simulation.interests.select("user_id", "category").rows())
    twin = dict(zip(CATEGORIES, CATEGORIES[THEMES:] + CATEGORIES[:THEMES], strict=True))
    assert sum((user, twin[category]) in held for user, category in held) > 0.6 * len(held)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_written_files_read_back_unchanged(tmp_path, suffix):
    simulation, settings = simulate(SMALL), ReadingSettings()
    paths = simulation.write(tmp_path, suffix)
    assert next(read_events(paths["events"], settings)).events.equals(simulation.events)
    assert next(read_items(paths["items"], settings)).rows.equals(simulation.items)
    assert next(read_graph(paths["graph"], settings)).rows.equals(simulation.graph)
