"""A candidate source and a feature group that were added after a version was stored."""

import numpy as np
import pytest

from freshrec import Freshrec, FreshrecError
from freshrec.pipeline.ranking.features import FEATURE_GROUPS
from freshrec.pipeline.retrieval.sources import SOURCES
from tests.examples import python_example
from tests.shops import load_live, shop_store, week

USERS = [f"u{n}" for n in range(1, 30)]


def test_a_stored_version_answers_as_before_and_the_next_refresh_uses_a_new_source_and_group(tmp_path, monkeypatch):
    """The toys are the examples of docs/architecture.md."""
    calls, newest_items, group = [], python_example("newest_items"), python_example("Freshness")()

    def source(context, search):
        calls.append(newest_items(context, search))
        return calls[-1]

    with shop_store(tmp_path, gate=False) as rec:
        before, old = list(rec.recommend_many(USERS, explain=True)), load_live(rec).weights
    monkeypatch.setitem(SOURCES, "newest", source)
    monkeypatch.setitem(FEATURE_GROUPS, "freshness", group)

    with Freshrec(rec.settings) as rec:
        assert list(rec.recommend_many(USERS, explain=True)) == before
        assert not calls

        rec.ingest(week(0, 1000))
        rec.refresh(flush=True)
        new = load_live(rec).weights
        assert list(new.sources) == [*old.sources, "newest"]
        assert new.blend.features == [*old.blend.features, "freshness.age"]
        assert np.abs(new.tables.whole["blend.hidden"][-1]).max() > 0, "the blend was fitted to the new feature"
        calls.clear()
        served = list(rec.recommend_many(USERS, explain=True))
        assert calls
        monkeypatch.setattr(group, "compute", lambda inputs, out: None)
        assert list(rec.recommend_many(USERS, explain=True)) != served

        calls.clear()
        assert rec.rollback().number == before[0].version
        rec.recommend("u1")
        assert not calls


@pytest.mark.parametrize(("registry", "name"), [(SOURCES, "covisits"), (FEATURE_GROUPS, "likeness")])
def test_a_version_with_a_part_that_this_release_lacks_is_refused(tmp_path, registry, name):
    with shop_store(tmp_path) as rec:
        remaining = dict(registry)
        del registry[name]
        try:
            with pytest.raises(FreshrecError, match=f"{name}.* is from a newer release. Upgrade"):
                rec.recommend("u1")
        finally:  # In its old order, which decides a new blend's columns.
            registry.clear()
            registry.update(remaining)
