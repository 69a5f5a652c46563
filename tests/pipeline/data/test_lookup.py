import zlib

import numpy as np
import polars as pl

from freshrec.pipeline.data.catalogue import Catalogue
from freshrec.pipeline.data.tables import Vocabulary

TWINS = ["plumless", "buckeroo"]


def restored(names, freed=()):
    first, second = Vocabulary(), Vocabulary()
    first.add(names)
    first.free(first.find(freed))
    second.restore(**first.image())
    second.settle()
    return second


def test_names_with_the_same_hash_are_told_apart():
    assert len({zlib.crc32(name.encode()) for name in TWINS}) == 1
    assert restored([*TWINS, "é"]).find([*TWINS, "é", "?", "\ud800", ""]).tolist() == [1, 2, 3, 0, 0, 0]
    assert restored(TWINS[:1]).find(TWINS).tolist() == [1, 0]


def test_a_restored_vocabulary_frees_gives_out_and_reverts_rows():
    names = restored(["a", "b", "c"], freed=["b"])
    names.free(np.array([1, 3]))
    assert names.find(["a", "b", "c", ""]).tolist() == [0, 0, 0, 0]
    assert names.add(["c", "d", "a", "e"]).tolist() == names.find(["c", "d", "a", "e"]).tolist() == [1, 2, 3, 4]
    names.revert()
    assert names.find(["a", "b", "c", "d", "e"]).tolist() == [1, 0, 3, 0, 0]


def test_lining_up_by_hashes_gives_the_entries_of_a_search_by_name():
    def items(*ids):
        return pl.concat([Catalogue().items, pl.DataFrame({"item_id": ids})], how="diagonal")

    stored = Catalogue().updated(items("z", TWINS[0], "a", "m"), 1)
    catalogue = Catalogue.from_image(stored.image()).updated(items("late", "a"), 2)
    names = restored([TWINS[1], "a", "gone", TWINS[0], "late", "unlisted"], freed=["gone"])
    names.add(["m", "z"])
    assert names.names == ["", TWINS[1], "a", "m", TWINS[0], "late", "unlisted", "z"]
    assert catalogue.line_up(names).tolist() == catalogue.entries(names.names).tolist() == [0, 0, 3, 4, 2, 5, 0, 1]
