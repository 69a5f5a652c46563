"""Content that is kept up to date item by item equals TF-IDF worked out the slow way."""

import math
import random
from collections import Counter

import numpy as np
import polars as pl
import pytest

from freshrec.pipeline.data.schemas import ITEM_SCHEMA
from freshrec.pipeline.data.tables import Tables
from freshrec.pipeline.retrieval.profiles import Profiles
from freshrec.pipeline.signals import terms
from freshrec.pipeline.signals.content import Content
from freshrec.pipeline.signals.trend import Trend

WORDS = ["red", "green", "shoe", "hat", "sock", "x1", "x2"]
SCHEMA = {**ITEM_SCHEMA, "brand": pl.String, "vector": pl.List(pl.Float32)}


def frame(items):
    return pl.DataFrame([{"categories": [], "hidden": False} | item for item in items], SCHEMA)


def cosines(content, names):
    """[fields, n, n]."""
    rows = content.items.find(names)
    profiles = Profiles(content, rows[:, None], np.ones((len(rows), 1, 1), np.float32))
    return profiles.by_field(np.tile(rows, (len(rows), 1)))[:, 0]


def slow_cosines(sets, count):
    frequency = Counter(term for own in sets for term in own)
    shared = [term for term in frequency if 1 < frequency[term] <= 0.9 * count]
    matrix = np.array([[(term in own) * math.log((count + 1) / frequency[term]) for term in shared] for own in sets])
    matrix /= np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-9)
    return matrix @ matrix.T


@pytest.mark.parametrize("seed", range(5))
def test_any_order_of_changes_and_undoing_gives_the_cosines_of_the_catalogue_as_it_ends(seed):
    rng, tables = random.Random(seed), Tables()
    content, catalogue, settled = Content(tables, Trend(tables, None)), {}, {}
    tables.settle()
    for step in range(14):
        changed = {
            name: {
                "item_id": name,
                "title": rng.choice([None, " ".join(rng.choices(WORDS, k=3))]),
                "categories": rng.sample("abcd", rng.randrange(3)),
                "brand": rng.choice([None, "Acme", "ACME", "a", "long " * 10]),
                "vector": rng.choice([None, [rng.gauss(2, 1) for _ in range(6)]]),
            }
            for name in rng.sample([f"i{n}" for n in range(30)], 20 if step == 13 else rng.randrange(1, 9))
        }
        content.describe(frame(changed.values()), step + 1)
        catalogue |= changed
        if step % 4 == 1:
            tables.settle()
            settled = dict(catalogue)
        elif step % 4 == 3:
            tables.revert()
            catalogue = dict(settled)
    gone = rng.choice(sorted(catalogue))
    content.forget(content.items.find([gone]))
    del catalogue[gone]

    items, (words, tags, vectors) = catalogue.values(), cosines(content, list(catalogue))
    titles = [set((one["title"] or "").split()) for one in items]
    brands = [{("brand", one["brand"].lower())} if len(one["brand"] or "") in range(1, 41) else set() for one in items]
    named = [own | set(one["categories"]) for one, own in zip(items, brands, strict=True)]
    count = max(sum(map(bool, field)) for field in (titles, named, [one["vector"] for one in items]))
    np.testing.assert_allclose(words, slow_cosines(titles, count), atol=1e-5)
    np.testing.assert_allclose(tags, slow_cosines(named, count), atol=1e-5)
    unit = terms.normalised(np.array([one["vector"] or [0.0] * 6 for one in items]))
    given = unit.any(1, keepdims=True)
    centred = terms.normalised((unit - unit.sum(0) / (given.sum() + 1)) * given)
    np.testing.assert_allclose(vectors, centred @ centred.T, atol=5e-3)


@pytest.mark.parametrize(
    ("title", "words"),
    [
        ("Café-Crème, 2 CUPS", "café crème 2 cups"),
        ("Cafe\u0301 \uff21\uff22", "café ab"),
        ("红色跑鞋 Nike 鞋", "nike 红色 色跑 跑鞋 鞋"),
        ("iPhone手机壳", "iphone 手机 机壳 壳"),
        ("เสื้อ", "เส สื ื้ ้อ อ"),
        ("हिन्दी किताब", "हिन्दी किताब"),
        ("!!! ", ""),
        (None, ""),
    ],
)
def test_a_title_is_cut_into_words_in_any_script(title, words):
    assert set(terms.words(frame([{"item_id": "i", "title": title}]))[0]) == set(words.split())


def test_a_terms_postings_are_its_newest_items_each_once():
    content = Content(tables := Tables(), Trend(tables, None))
    for first, count in ((0, 100), (100, 3), (101, 3)):
        names = [f"i{n}" for n in range(first, first + count)]
        content.describe(frame({"item_id": name, "title": f"hat {first}"} for name in names), 1)
    posted = content.postings.data[content.terms.find(["hat"])[0]]
    assert sorted(content.items.names[row] for row in posted) == sorted(f"i{n}" for n in range(72, 104))


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
def test_long_vectors_nearly_keep_their_cosines(scale):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(40, 5)) @ rng.normal(size=(5, 1536))
    found, exact = (
        terms.unit_vectors(pl.Series((vectors * scale).tolist(), dtype=SCHEMA["vector"])),
        terms.normalised(vectors),
    )
    assert np.abs(found @ found.T - exact @ exact.T).mean() < 0.06
