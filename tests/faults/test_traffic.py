"""Simulated traffic in awkward shapes and amounts."""

import time

import numpy as np
import polars as pl

from freshrec import Freshrec
from freshrec.pipeline.data.timelines import KEPT_EVENTS
from freshrec.pipeline.settings.units import DAY, HOUR
from freshrec.pipeline.versions.loaded import LoadedVersion
from tests.faults.audit import audit
from tests.faults.sizes import SIZE
from tests.shops import END, SHOP, TINY, ids, learn_shop, shop, shop_store, week


def test_much_older_history_rebuilds_a_little_is_learned_and_neither_turns_the_clock_back(store_url):
    old = shop().events.with_columns(
        pl.col("timestamp") - 365 * DAY, pl.col("item_id").str.replace("i1.*", "last year's hit")
    )
    with learn_shop(store_url) as rec:
        rec.ingest(old)
        (rebuilt,) = rec.refresh()
        assert rebuilt.root == rebuilt.number
        rec.ingest(week(0), week(1))
        (version,) = rec.refresh()
        assert version.events == len(week(0))
        assert version.clock > END
        assert "last year's hit" not in ids(rec.recommend("stranger"))

        older = old.head(500).with_columns(pl.col("timestamp") - 365 * DAY)
        clock = rec.refresh(flush=True)[-1].clock
        rec.ingest(older)
        assert [(one.events, one.clock) for one in rec.refresh(flush=True)] == [(len(older), clock)]
        audit(rec, pl.concat([shop().events, old, older, week(0), week(1)]))


def test_a_backlog_of_a_thousand_windows_is_one_refresh(store_url):
    backlog = shop().events.head(3000).with_columns(timestamp=END + pl.int_range(3000) * (HOUR // 3))
    learn_shop(store_url).close()
    with Freshrec(store_url, **TINY | {"window": "1h"}) as rec:
        rec.ingest(backlog)
        began = time.process_time()
        (version,) = rec.refresh(flush=True)
        print(f"\n1,000 windows cut and learned in {time.process_time() - began:.1f} CPU-seconds")
        assert (version.last_task - version.first_task + 1, version.events) == (1000, 3000)
        audit(rec, shop().events.vstack(backlog))


def test_a_bot_sways_nobody_elses_list_and_its_memory_is_bounded(tmp_path):
    count = SIZE.bot_events
    spam = pl.DataFrame(
        {
            "user_id": "bot",
            "item_id": "spam " + pl.Series(np.arange(count) % 5).cast(pl.String),
            "timestamp": END + 6 * DAY + np.arange(count) * (DAY // count),
        }
    )
    with shop_store(tmp_path) as rec:
        rec.ingest(week(0, 1000), spam)
        began = time.process_time()
        (version,) = rec.refresh(flush=True)
        print(f"\nA bot's {count:,} events learned in {time.process_time() - began:.1f} CPU-seconds")
        assert version.verdict == "accepted"
        for answer in rec.recommend_many(["stranger", *(f"u{n}" for n in range(1, SHOP.users))], 10):
            assert not [item for item in ids(answer) if item.startswith("spam")], answer.user_id
        with rec.store.read() as conn:
            timelines = LoadedVersion.load(conn, version, rec.settings).users.read(conn, ["bot"])
        assert len(timelines.time) == KEPT_EVENTS
        audit(rec, pl.concat([shop().events, week(0, 1000), spam.with_columns(event_type=pl.lit(""))], how="diagonal"))
