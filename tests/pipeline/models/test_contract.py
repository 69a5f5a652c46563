"""What every model in the registry must do, under every update method that fits it."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
import torch

from freshrec import Freshrec
from freshrec.pipeline.data.timelines import Timelines
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.evaluation.clicks import auc
from freshrec.pipeline.ingestion.windows import flush_windows
from freshrec.pipeline.models import MODELS
from freshrec.pipeline.settings.units import DAY
from freshrec.pipeline.store.versions import live_version
from freshrec.pipeline.training.refresh import Refresher
from freshrec.pipeline.training.scheduler import refresh_now
from freshrec.pipeline.updates import UPDATES
from freshrec.pipeline.versions.loaded import LoadedVersion
from tests.pipeline.models.planted import DAYS, ITEMS, SMALL, START, USERS, group_of, planted_graph, planted_log
from tests.shops import tensors_of

PAIRS = [(model, update) for model in MODELS for update in UPDATES]
FITTING = [pair for pair in PAIRS if UPDATES[pair[1]].needs <= MODELS[pair[0]].offers]
NAMES = [f"u{user}" for user in range(USERS + 1)]
ITEM_NAMES = [f"i{item}" for item in range(ITEMS + 1)]


@dataclass
class Run:
    """A store that has learned the planted log, and a copy of it from before the last window."""

    rec: Freshrec
    stopped: Freshrec
    refresher: Refresher

    def __post_init__(self) -> None:
        self.loaded, self.timelines = load(self.rec)


def load(rec: Freshrec) -> tuple[LoadedVersion, Timelines]:
    with rec.store.read() as conn:
        loaded = LoadedVersion.load(conn, live_version(conn), rec.settings)
        return loaded, loaded.users.read(conn, NAMES)


@torch.no_grad()
def scores(loaded: LoadedVersion, timelines: Timelines, users=range(USERS + 1), items=None, how="score") -> np.ndarray:
    model = loaded.weights.model
    interests = model.encode(model.histories(timelines.latest(np.array(users), START + DAYS * DAY)))
    return getattr(model, how)(
        interests, model.tensor(loaded.vocabularies.items.find(ITEM_NAMES) if items is None else items)
    ).numpy()


@pytest.fixture(scope="module", params=FITTING, ids="+".join)
def run(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Run]:
    folder, log = tmp_path_factory.mktemp("contract"), planted_log()
    settings = SMALL.replace(model=request.param[0], update=request.param[1])
    day = (pl.col("timestamp") - START) // DAY
    with Freshrec(settings.replace(db=f"sqlite:///{folder}/a.db")) as rec:
        rec.graph(planted_graph())
        for days in (day < DAYS - 2, day == DAYS - 2):
            rec.ingest(log.filter(days))
            rec.refresh(flush=True)
        rec.ingest(log.filter(day == DAYS - 1))
        with closing(sqlite3.connect(folder / "a.db")) as a, closing(sqlite3.connect(folder / "b.db")) as b:
            a.backup(b)
        list(refresh_now(refresher := Refresher(rec.store, rec.settings), flush_windows))
        with Freshrec(settings.replace(db=f"sqlite:///{folder}/b.db")) as stopped:
            yield Run(rec, stopped, refresher)


def test_learns_the_planted_pattern(run: Run) -> None:
    assert [version.verdict for version in run.rec.versions()] == ["accepted"] * 3
    own = np.array([[group_of(user) == group_of(item) for item in ITEM_NAMES] for user in NAMES])
    for how in ("score", "retrieve"):
        found = scores(run.loaded, run.timelines, how=how)
        assert np.mean([auc(row, labels) for row, labels in zip(found, own, strict=True)]) > 0.9


def test_recommends_unseen_items_of_the_users_group(run: Run) -> None:
    seen = set(planted_log().select("user_id", "item_id").rows())
    listed = [(one.user_id, item.item_id) for one in run.rec.recommend_many(NAMES, 5) for item in one.items]
    assert len(set(listed) - seen) == 5 * len(NAMES)
    assert np.mean([group_of(user) == group_of(item) for user, item in listed]) > 0.8


def test_recommends_within_a_domain(run: Run) -> None:
    films = set(planted_log().filter(domain="films")["item_id"])
    assert len({item.item_id for item in run.rec.recommend("u1", 10, domain="films").items} & films) == 10


def test_takes_a_new_user_and_a_new_item(run: Run) -> None:
    found, groups = scores(run.loaded, run.timelines), np.array([group_of(name) for name in ITEM_NAMES])
    assert auc(found[USERS], groups == 0) > 0.8
    found -= found.mean(1, keepdims=True)
    assert auc(found[:, ITEMS], np.array([group_of(name) == 0 for name in NAMES])) > 0.8


def test_scores_are_finite_with_no_history_and_for_padding(run: Run) -> None:
    model = run.loaded.weights.model
    with torch.no_grad():
        interests = model.encode(model.histories(run.timelines.as_of(np.arange(2), START), remembers=False))
        assert model.score(interests, torch.tensor([0, 1])).isfinite().all()
        assert model.score(interests, torch.zeros(2, 3, dtype=torch.int64)).isfinite().all()


def test_loads_to_the_scores_that_it_had_when_saved(run: Run) -> None:
    saved = run.refresher.loaded
    np.testing.assert_array_equal(scores(run.loaded, run.timelines), scores(saved, run.timelines))


def test_resumes_as_if_never_stopped(run: Run) -> None:
    run.stopped.refresh(flush=True)
    loaded, timelines = load(run.stopped)
    assert loaded.version.checkpoint.chain == run.loaded.version.checkpoint.chain
    assert timelines.memories.to_blobs() == run.timelines.memories.to_blobs()


def test_a_user_gets_the_same_scores_in_any_batch(run: Run) -> None:
    together, rows = scores(run.loaded, run.timelines), run.loaded.vocabularies.items.find(ITEM_NAMES)
    for users in ([3], [USERS], [USERS, 7, 3, 7]):
        np.testing.assert_allclose(scores(run.loaded, run.timelines, users), together[users], atol=1e-4)
    own = np.array([[5, 9], [1, 5]])
    found = scores(run.loaded, run.timelines, [3, 4], rows[own])
    np.testing.assert_allclose(found, together[[[3], [4]], own], atol=1e-4)


def test_no_shared_table_names_a_user(run: Run) -> None:
    names = b"".join(data for _, data in tensors_of(run.loaded))
    assert b'"i7"' in names
    assert b'"u7"' not in names


@pytest.mark.parametrize(("model", "update"), sorted(set(PAIRS) - set(FITTING)))
def test_a_pair_that_does_not_fit_is_refused_with_those_that_do(model, update, sqlite_url) -> None:
    remedy = f"{update} needs .* {model} does not offer. Give --update one of .*fpskd"
    with Freshrec(sqlite_url, model=model, update=update) as rec, pytest.raises(FreshrecError, match=remedy):
        rec.replay(planted_log())


@pytest.mark.parametrize(("model", "remedy"), [("kgpatls", "freshrec graph FILE"), ("cdhrm", "domain=NAME")])
def test_a_missing_graph_or_domain_is_refused_with_the_remedy(model, remedy, sqlite_url) -> None:
    with Freshrec(sqlite_url, model=model, update="fpskd") as rec, pytest.raises(FreshrecError, match=remedy):
        rec.replay(planted_log().drop("domain"), window="1d", last=2)
