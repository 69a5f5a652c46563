"""The kernels' shared parts, against plain numpy, and how they are kept on disk."""

import os
import subprocess
import sys

import numpy as np
import pytest

from freshrec.pipeline.data.kernels import Floats1, among, best_places, fading, kernel
from freshrec.pipeline.ranking.lists import Lists


@kernel
def chosen(scores: Floats1, count: int):
    return best_places(scores, count)


@pytest.mark.parametrize("seed", range(5))
def test_the_best_places_are_those_of_a_stable_sort(seed):
    rng = np.random.default_rng(seed)
    for _ in range(200):
        values = np.append(rng.normal(0, 10.0 ** rng.integers(-8, 8), rng.integers(1, 50)), [-np.inf, np.inf, 0])
        scores, count = rng.choice(values, rng.integers(0, 300)).astype(np.float32), int(rng.integers(0, 320))
        assert chosen(scores, count).tolist() == sorted(np.argsort(-scores, kind="stable")[:count])


@pytest.mark.parametrize("seed", range(5))
def test_a_list_is_in_order_of_score_and_then_of_item_row(seed):
    rng = np.random.default_rng(seed)
    for k in (1, 7, 60, 100):
        items, eligible = np.array([rng.permutation(60) + 1 for _ in range(8)]), rng.random((8, 60)) < rng.random()
        scores, lists = rng.integers(-3, 4, items.shape).astype(np.float32), Lists.empty(np.ones(8, bool), k)
        lists.keep_best(np.arange(8), items, scores, eligible)
        for found, own, score, may in zip(lists.items, items, scores, eligible, strict=True):
            expected = own[may][np.lexsort((own[may], -score[may]))][:k].tolist()
            assert found.tolist() == expected + [0] * (k - len(expected))


@pytest.mark.parametrize("width", [0, 1, 16, 3000])
def test_among_finds_each_rows_own_members_and_zero(width):
    rng = np.random.default_rng(width)
    for step in (1, 2**15, 2**20):  # Multiples of a power of two collide in a poor hash.
        items, sets = rng.integers(2000, size=(4, 500)) * step, rng.integers(2000, size=(4, width)) * step
        expected = [np.isin(own, [0, *members]) for own, members in zip(items, sets, strict=True)]
        assert (among(items, sets.astype(np.int32)) == expected).all()


def test_fading_weights_add_up_to_one_over_what_is_included():
    found = fading(np.array([[True, False, True], [False, True, True], [False] * 3]), np.array([0, 0.5], np.float32))
    expected = [[[1, 0, 0], [0.8, 0, 0.2]], [[0, 0, 0], [0, 2 / 3, 1 / 3]], [[0] * 3] * 2]
    assert found == pytest.approx(np.array(expected))


def test_a_kernel_runs_where_no_folder_can_keep_it(tmp_path):
    (tmp_path / "__pycache__").touch()  # Files are in the way of both folders, which stops root too.
    (tmp_path / "doubling.py").write_text(
        "from freshrec.pipeline.data.kernels import kernel\n@kernel\ndef twice(n: int): return 2 * n\nprint(twice(21))"
    )
    nowhere = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "doubling.py"), "NUMBA_CACHE_DIR": ""}
    assert subprocess.check_output([sys.executable, tmp_path / "doubling.py"], env=nowhere, text=True) == "42\n"
