"""A condition means what it means in SQL, can do nothing else, and says what is wrong with it."""

import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import polars as pl
import pytest

from freshrec import FreshrecError
from freshrec.pipeline.data.catalogue import Catalogue
from freshrec.pipeline.data.schemas import ITEM_SCHEMA

SCHEMA = {"added": pl.Datetime("us", "UTC"), "brand_type": pl.String, "on_sale": pl.Boolean, "price": pl.Float64}
ITEMS = [
    {
        "item_id": "a",
        "title": "Red hat",
        "categories": ["Hats", "Wear"],
        "brand_type": "007",
        "price": 5,
        "on_sale": True,
    },
    {
        "item_id": "b",
        "title": "50% (off)",
        "categories": ["Wear"],
        "brand_type": "O'Neil",
        "price": 10,
        "on_sale": False,
    },
    {"item_id": "c", "categories": [], "added": datetime(2024, 3, 1, 10, tzinfo=UTC), "price": 0},
]
CATALOGUE = Catalogue(pl.DataFrame(ITEMS, {**ITEM_SCHEMA, **SCHEMA}))


def meeting(text, item=None, catalogue=CATALOGUE, **params):
    mask = catalogue.meeting(catalogue.condition(text, frozendict(params), item))
    return "".join(name for name, holds in zip(["?", *catalogue.items["item_id"]], mask, strict=True) if holds)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("PRICE > 4 and BrandType = 'O''Neil'", "b"),
        ('"brand type" = 007', "a"),
        ("on_sale", "a"),
        ("NOT on_sale", "b"),
        ("on_sale IS NOT TRUE", "?bc"),
        ("on_sale = 'yes' OR on_sale = 0", "ab"),
        ("price", "ab"),
        ("price IS NULL", "?"),
        ("1 / price > 0", "ab"),
        ("categories = 'hats'", "a"),
        ("category IN ('Wear', 'x')", "ab"),
        ("'Hats' IN categories OR categories IS NULL", "?ac"),
        ("NOT contains(categories, 'Hats')", "b"),
        ("length(categories) = 2", "a"),
        ("contains(lower(title), 'red')", "a"),
        ("title LIKE '__% (off)'", "b"),
        ("title NOT ILIKE 'RED%'", "b"),
        ("added >= '2024-03-01' AND added < DATE '2024-03-02'", "c"),
        ("coalesce(brand_type, 'none') = 'none'", "?c"),
        ("TRUE", "?abc"),
        ("10 > 9 AND '10' < '9' AND 5 BETWEEN 1 AND 10", "?abc"),
        ("categories <> NULL OR categories NOT IN ('x', NULL)", ""),
        ("categories <> brand_type", "ab"),
        ("CAST(added AS DATE) = '2024-03-01'", "c"),
        ("price" + " + 1" * 35 + " > 36", "ab"),
        (" OR ".join(f"price = {n}" for n in range(1, 200)), "ab"),
    ],
)
def test_what_a_condition_means(text, expected):
    assert meeting(text) == expected


def test_item_stands_for_the_first_item():
    assert meeting("price BETWEEN item.price * 0.4 AND item.price", "b") == "ab"
    assert meeting("categories = item.categories AND item_id != item.item_id", "a") == "b"
    assert meeting("price > item.price OR added = item.added", "c") == "abc"
    assert meeting("price > item.price", "not listed") == ""
    for item in ("c", "not listed"):
        assert meeting("categories = item.categories OR contains(item.categories, title)", item) == ""


def test_a_condition_without_a_column_holds_after_an_update():
    updated = CATALOGUE.updated(CATALOGUE.items[1:2].with_columns(price=7.0), 1)
    assert meeting(":vip", catalogue=updated, vip="true") == "?abc"


def test_a_value_from_params_stays_a_value():
    assert meeting("brand_type = :brand", brand="x' OR TRUE OR brand_type = '") == ""
    assert meeting("brand_type = :brand AND price < :most", brand="O'Neil", most="11") == "b"
    assert meeting("price IN (:prices) AND item_id NOT IN :ids", prices=("5", "10"), ids=("a",)) == "b"
    assert meeting("title = :name", name="title") == ""
    assert meeting(":region IS NULL OR domain = :region", region=None) == "?abc"
    assert meeting(":ids IS NULL OR item_id IN :ids", ids=("a",)) == "a"
    assert meeting(":q IS NULL OR title LIKE :q", q=None) == "?abc"
    assert meeting(":tier >= 2 AND :vip = TRUE AND price > coalesce(:m, 5)", tier="10", vip="true", m=None) == "b"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cost > 5", "no column 'cost'. It has item_id, .*price"),
        ("vector IS NULL", "no column 'vector'"),
        ("price IN (SELECT 1)", "cannot have"),
        ("EXISTS (SELECT * FROM read_csv('items.csv'))", "cannot have"),
        ("read_csv('items.csv') = 1", "cannot have .* the functions abs"),
        ("repeat(title, 1000000000) = 'a'", "cannot have"),
        ("title LIKE brand_type", "cannot have"),
        ("price > 1; price < 2", "exactly one"),
        ("price >", "Cannot read"),
        ("title = 'open", "Cannot read"),
        ("price > 1 price", "Cannot read"),
        ("-- nothing", "condition"),
        ("price > 'cheap'", "'cheap' is not a number"),
        ("added > 'May'", "'May' is not a time"),
        ("price = title", "type text stands where a number"),
        ("title", "type text stands where a flag"),
        ("categories BETWEEN 'a' AND 'b'", "cannot have"),
        ("price BETWEEN SYMMETRIC 9 AND 1", "cannot have"),
        ("categories > 'a'", "no order"),
        ("price > :least", "value for :least"),
        ("price > item.price", "Here there is none"),
        ("other.price > 1", "Only `item.`"),
        ("NOT " * 50 + "on_sale", "nested at most"),
        ("(" * 1500 + "on_sale" + ")" * 1500, "nested at most"),
    ],
    ids=lambda value: value[:30],
)
def test_a_refusal_names_its_cause(text, message):
    with pytest.raises(FreshrecError, match=message):
        meeting(text)


def random_condition(rng, depth):
    if depth:
        left, right = random_condition(rng, depth - 1), random_condition(rng, rng.randrange(depth))
        return rng.choice([f"({left} AND {right})", f"({left} OR {right})", f"NOT ({left})", f"{left} OR {right}"])
    number = rng.choice(["price", "size", "price * 2 - size", "abs(-size)", "coalesce(size, 2)", "length(title)"])
    return rng.choice(
        [
            f"{number} {rng.choice(['=', '<>', '<', '<=', '>', '>='])} {rng.choice(['size', '2', '1.5', 'NULL'])}",
            f"{number} {rng.choice(['', 'NOT'])} BETWEEN 1 AND {rng.choice(['3', 'size'])}",
            f"{number} {rng.choice(['', 'NOT'])} IN (1, 2, {rng.choice(['4', 'size', 'NULL'])})",
            f"title {rng.choice(['', 'NOT'])} LIKE '{rng.choice(['a%', '%b', '_', '%'])}'",
            f"{rng.choice(['title', 'size'])} IS {rng.choice(['', 'NOT'])} NULL",
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_conditions_agree_with_sqlite(seed):
    rng, numbers = random.Random(seed), [None, 0.0, 1.0, 2.0, 3.5]
    rows = [(chr(97 + n), rng.choice([None, "a", "ab", "b"]), *rng.choices(numbers, k=2)) for n in range(26)]
    named = [dict(zip(("item_id", "title", "price", "size"), row, strict=True)) for row in rows]
    catalogue = Catalogue(pl.DataFrame(named, {**ITEM_SCHEMA, "price": pl.Float64, "size": pl.Float64}))
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE items (id, title, price REAL, size REAL)")
        db.executemany("INSERT INTO items VALUES (?, ?, ?, ?)", [("?", None, None, None), *rows])
        for _ in range(150):
            text = random_condition(rng, rng.randrange(4))
            expected = "".join(name for (name,) in db.execute(f"SELECT id FROM items WHERE {text}"))
            assert meeting(text, catalogue=catalogue) == expected, text
