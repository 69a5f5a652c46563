"""A seeded shop whose users gain interests and whose items come and go, with the truth behind it.

A theme has one category in each of two domains. Users like themes and a style, so what they do in one domain
says something about the other, and the graph (category, style, brand) says something about both.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
from numpy.typing import NDArray

from freshrec.pipeline.data.schemas import EVENT_SCHEMA, ITEM_SCHEMA
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings.units import DAY, MINUTE, SECOND, parse_moment

type Ints = NDArray[np.int64]

DOMAINS = ("gear", "books")
_THEMES = (
    ("Camping", "Tent", "Wilderness"),
    ("Kitchen", "Skillet", "Cookery"),
    ("Cameras", "Lens", "Photography"),
    ("Garden", "Trowel", "Botany"),
    ("Bicycles", "Saddle", "Cycling"),
    ("Guitars", "Amplifier", "Music"),
    ("Telescopes", "Eyepiece", "Astronomy"),
    ("Paints", "Easel", "Art"),
    ("Tools", "Chisel", "Woodwork"),
    ("Luggage", "Backpack", "Travel"),
    ("Running", "Trainers", "Fitness"),
    ("Computers", "Keyboard", "Programming"),
)
THEMES = len(_THEMES)
# Category c belongs to theme c % THEMES and domain c // THEMES.
CATEGORIES = tuple(theme[0] for theme in _THEMES) + tuple(theme[2] for theme in _THEMES)
_NOUNS = tuple(theme[1] for theme in _THEMES) + tuple(f"{theme[2]} Guide" for theme in _THEMES)
STYLES = ("Classic", "Compact", "Deluxe")
_TYPES = {"view": 0.85, "cart": 0.1, "purchase": 0.05}

_SESSION_EVENTS = 4
_LONGEST_SESSION = 20
_LONGEST_PAUSE = 2 * MINUTE
_REPEAT_SHARE = 0.02
_PERIODS = 56
"""Popularity changes in this many steps."""


@dataclass(frozen=True)
class Shop:
    users: int = 1500
    items: int = 800
    events: int = 60_000
    days: int = 56
    seed: int = 0
    start: int = parse_moment("2024-01-04")
    """In microseconds. The default is a Thursday, where windows of seven days begin."""
    new_interest_share: float = 0.3
    """The share of users who gain one interest, in a theme that is new to them."""
    new_interest_at: int | None = None
    """When they all gain it, in microseconds. By default each does at a moment of their own."""
    new_interest_pull: float = 0.5
    """The share of a user's sessions that go to the new interest from then on."""
    noise: float = 0.05
    """The share of events that go to any item, whatever the session is about."""
    appeal_spread: float = 0.9
    """The standard deviation of the log of the items' appeal. At 2, a few items are hits and most are a long tail."""

    def __post_init__(self) -> None:
        if min(self.users, self.events, self.days) < 1 or self.items < len(CATEGORIES):
            raise FreshrecError(f"A shop needs at least one user, event and day, and {len(CATEGORIES)} items.")

    @property
    def end(self) -> int:
        return self.start + self.days * DAY


@dataclass(frozen=True)
class Simulation:
    events: pl.DataFrame
    items: pl.DataFrame
    graph: pl.DataFrame
    interests: pl.DataFrame
    """user_id, category, since. An interest was gained on the way if `since` is after the shop's start."""

    def write(self, folder: Path, suffix: Literal["parquet", "csv"] = "parquet") -> dict[str, Path]:
        """Write events, items and graph as files that the readers take back unchanged."""
        folder.mkdir(parents=True, exist_ok=True)
        items = self.items.with_columns(pl.col("categories").list.join("|"))
        paths = {}
        for name, table in (("events", self.events), ("items", items), ("graph", self.graph)):
            paths[name] = folder / f"{name}.{suffix}"
            (table.write_parquet if suffix == "parquet" else table.write_csv)(paths[name])
        return paths


@dataclass(frozen=True)
class _Users:
    holds: NDArray[np.bool_]  # (users, categories)
    style: Ints
    arrival: Ints
    gains: NDArray[np.bool_]
    new_category: Ints
    new_since: Ints


@dataclass(frozen=True)
class _Items:
    """Ordered by shelf, so that a shelf or a whole category is a range of items."""

    shelf: Ints  # category * len(STYLES) + style
    launch: Ints
    appeal: NDArray[np.float64]
    lifetime: NDArray[np.float64]


def simulate(shop: Shop) -> Simulation:
    """Exactly `shop.events` events in time order. Few are repeats, unless the catalogue is tiny."""
    rng = np.random.default_rng(shop.seed)
    users, items = _make_users(shop, rng), _make_items(shop, rng)
    user_ids = "u" + pl.Series(np.arange(shop.users) + 1).cast(pl.String)
    catalogue, graph = _describe_items(shop, items, rng)
    user, item, time, session = _make_events(shop, users, items, rng)
    kind = np.searchsorted(np.cumsum(list(_TYPES.values()))[:-1], rng.random(len(user)))
    events = pl.select(
        user_id=user_ids.gather(user),
        item_id=catalogue["item_id"].gather(item),
        timestamp=pl.Series(time),
        event_type=pl.Series(list(_TYPES)).gather(kind),
        rating=None,
        domain=pl.Series(DOMAINS).gather((items.shelf // (len(STYLES) * THEMES)).astype(np.uint8)[item]),
        session_id=pl.Series(session).cast(pl.String),
    ).cast(EVENT_SCHEMA)
    holder, category = np.nonzero(users.holds)
    interests = pl.DataFrame(
        {
            "user_id": user_ids.gather(np.r_[holder, np.flatnonzero(users.gains)]),
            "category": pl.Series(CATEGORIES).gather(np.r_[category, users.new_category[users.gains]]),
            "since": np.r_[np.full(len(holder), shop.start), users.new_since[users.gains]],
        }
    )
    return Simulation(events, catalogue, graph, interests)


def _moments(shop: Shop, shares: NDArray[np.float64]) -> Ints:
    return shop.start + (shares * (shop.days * DAY // SECOND)).astype(np.int64) * SECOND


def _make_users(shop: Shop, rng: np.random.Generator) -> _Users:
    count = shop.users
    rank = rng.permuted(np.tile(np.arange(THEMES, dtype=np.int8), (count, 1)), axis=1)
    likes = rank <= rng.choice(3, size=(count, 1), p=[0.15, 0.55, 0.3])
    # A liked theme is held in the first domain only, in the second only, or mostly in both.
    side = rng.random((count, THEMES), dtype=np.float32)
    gains = rng.random(count) < shop.new_interest_share
    # Those who gain an interest are there from the start, so that it is new beside older ones.
    late = ~gains & (rng.random(count) < 0.2)
    since = _moments(shop, rng.uniform(0.25, 0.9, count))
    return _Users(
        holds=np.hstack([likes & (side < 0.8), likes & (side > 0.2)]),
        style=rng.integers(len(STYLES), size=count),
        arrival=_moments(shop, late * rng.uniform(0, 0.9, count)),
        gains=gains,
        new_category=rank.argmax(axis=1) + THEMES * rng.integers(2, size=count),
        new_since=since if shop.new_interest_at is None else np.full(count, shop.new_interest_at),
    )


def _make_items(shop: Shop, rng: np.random.Generator) -> _Items:
    index = np.arange(shop.items)
    shelf = index % len(CATEGORIES) * len(STYLES) + index // len(CATEGORIES) % len(STYLES)
    # No shelf starts empty; a third of the other items launch along the way.
    late = (index >= len(CATEGORIES) * len(STYLES)) & (rng.random(shop.items) < 0.35)
    launch = _moments(shop, late * rng.integers(1, _PERIODS, shop.items) / _PERIODS)
    appeal = rng.lognormal(0, shop.appeal_spread, shop.items) * np.where(late, 2, 1)
    lifetime = rng.uniform(0.1, 0.5, shop.items) * np.where(late, 1, 3) * shop.days * DAY
    order = np.argsort(shelf, kind="stable")
    return _Items(shelf[order], launch[order], appeal[order], lifetime[order])


def _describe_items(shop: Shop, items: _Items, rng: np.random.Generator) -> tuple[pl.DataFrame, pl.DataFrame]:
    category, style = np.divmod(items.shelf, len(STYLES))
    # A brand keeps to one theme and style, in both domains.
    brands = 1 + shop.items // 2000
    brand = (category % THEMES * len(STYLES) + style) * brands + rng.integers(brands, size=shop.items)
    table = pl.DataFrame(
        {
            "number": rng.permutation(shop.items) + 1,
            "category": pl.Series(CATEGORIES).gather(category),
            "noun": pl.Series(_NOUNS).gather(category),
            "style": pl.Series(STYLES).gather(style),
            "brand": brand + 1,
            "domain": pl.Series(DOMAINS).gather(category // THEMES),
            "available_from": items.launch,
        }
    ).with_columns(item_id=pl.format("i{}", "number"))
    catalogue = table.with_columns(
        title=pl.format("{} {} {}", "style", "noun", "number"),
        categories=pl.concat_list("category"),
        hidden=False,
        available_until=None,
    )
    graph = pl.concat(
        table.select(head="item_id", relation=pl.lit(relation), tail=pl.format(f"e:{relation}:{{}}", relation))
        for relation in ("category", "style", "brand")
    )
    return catalogue.select(ITEM_SCHEMA.names()).cast(ITEM_SCHEMA), graph


def _make_sessions(shop: Shop, users: _Users, count: int, rng: np.random.Generator) -> tuple[Ints, Ints, Ints]:
    """The user, start and shelf of each session."""
    span = shop.end - _LONGEST_SESSION * _LONGEST_PAUSE - users.arrival
    # Users with more interests do more, or the narrow ones would run out of items.
    held = users.holds.sum(axis=1)
    activity = rng.lognormal(0, 0.35, shop.users) * (held + users.gains) * span
    user = np.repeat(np.arange(shop.users), rng.multinomial(count, activity / activity.sum()))
    rng.shuffle(user)
    start = users.arrival[user] + rng.integers(span[user] // SECOND) * SECOND
    category = np.nonzero(users.holds)[1][(np.cumsum(held) - held)[user] + rng.integers(held[user])]
    pulled = users.gains[user] & (start >= users.new_since[user]) & (rng.random(count) < shop.new_interest_pull)
    category = np.where(pulled, users.new_category[user], category)
    style = np.where(rng.random(count) < 0.6, users.style[user], rng.integers(len(STYLES), size=count))
    return user, start, category * len(STYLES) + style


def _make_events(shop: Shop, users: _Users, items: _Items, rng: np.random.Generator) -> tuple[Ints, ...]:
    """The user, item, time and session of each event."""
    # Draw more than is needed, as most repeats are dropped: the more, the smaller the catalogue.
    crowding = min(2.0, 12 * shop.events / shop.users / shop.items)
    drawn = int(shop.events * (1.15 + crowding))
    lengths = np.minimum(rng.geometric(1 / _SESSION_EVENTS, drawn // 2 + 50), _LONGEST_SESSION)
    lengths = lengths[: np.searchsorted(np.cumsum(lengths), drawn) + 1]
    user, start, shelf = _make_sessions(shop, users, len(lengths), rng)
    age = np.argsort(start, kind="stable")
    # From here on sessions are in time order, and `age` is a random rank for each.
    user, start, shelf, lengths = user[age], start[age], shelf[age], lengths[age]
    session = np.repeat(np.arange(len(lengths)), lengths)
    elapsed = np.cumsum(rng.integers(5, _LONGEST_PAUSE // SECOND, len(session)))
    time = (start - elapsed[np.cumsum(lengths) - lengths] * SECOND)[session] + elapsed * SECOND
    item = _choose_items(shop, items, shelf[session], start[session], rng)
    user = user[session]
    repeat = ~pl.Series(user * shop.items + item).is_first_distinct().to_numpy()
    repeat &= rng.random(len(item)) > _REPEAT_SHARE * shop.events / max(1, repeat.sum())
    # The surplus goes: repeats first, then whole sessions at random.
    rank = age[session] + repeat * len(age)
    cut = np.partition(rank, shop.events - 1)[shop.events - 1]
    keep = rank < cut
    keep[np.flatnonzero(rank == cut)[: shop.events - keep.sum()]] = True
    kept = np.flatnonzero(keep)
    kept = kept[np.argsort(time[kept], kind="stable")]
    return user[kept], item[kept], time[kept], session[kept]


def _choose_items(shop: Shop, items: _Items, shelf: Ints, start: Ints, rng: np.random.Generator) -> Ints:
    """Draw by popularity at the time: from the session's shelf, else its category, else the whole shop."""
    edges = np.searchsorted(items.shelf, np.arange(len(CATEGORIES) * len(STYLES) + 1))
    moments = _moments(shop, np.arange(_PERIODS + 1) / _PERIODS)
    bounds = np.searchsorted(start, moments)
    chosen = []
    for now, shelves in zip(moments[:-1], np.split(shelf, bounds[1:-1]), strict=True):
        fade = 0.05 + np.exp(-np.maximum(now - items.launch, 0) / items.lifetime)
        mass = np.r_[0, np.cumsum(items.appeal * fade * (items.launch <= now))]
        reach = rng.random(len(shelves))
        narrow = (reach > 0.5) & (edges[shelves + 1] > edges[shelves])
        first = np.where(narrow, shelves, shelves - shelves % len(STYLES))
        last = first + np.where(narrow, 1, len(STYLES))
        anywhere = rng.random(len(shelves)) < shop.noise
        low, high = mass[edges][np.where(anywhere, 0, first)], mass[edges][np.where(anywhere, -1, last)]
        draws = rng.uniform(low, high)
        # In a large catalogue, searching in order is much kinder to the cache.
        order, found = np.argsort(draws), np.empty(len(draws), dtype=np.int64)
        found[order] = np.searchsorted(mass[1:-1], draws[order], side="right")
        chosen.append(found)
    return np.concatenate(chosen)
