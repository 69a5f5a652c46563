"""A disorderly simulated stream through Kafka, while faults strike in a seeded order."""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

import freshrec
from freshrec.pipeline.settings.units import DAY, wall_clock
from tests.faults.audit import audit
from tests.faults.processes import Commands
from tests.faults.sizes import LONG, SEED, SIZE
from tests.faults.stack import Stack
from tests.services import fresh_database

_KILLS = [Stack.kill_consumer, Stack.kill_scheduler]
_OTHERS = [
    Stack.consumer_leaves_and_another_joins,
    Stack.freeze_consumer,
    Stack.cut_lock_connection,
    Stack.crash_postgres,
    Stack.crash_kafka,
    Stack.add_partition,
    Stack.roll_back,
    Stack.forget,
]


def disordered(events: pl.DataFrame, parts: int) -> list[pl.DataFrame]:
    """Consecutive parts, but with 2% of the events late, 2% sent again at once and 2% again later."""
    rng = np.random.default_rng(SEED)
    on_time = events.with_columns(part=pl.int_range(pl.len()) * parts // pl.len())

    def delayed(frame: pl.DataFrame, share: float) -> pl.DataFrame:
        delay = rng.integers(1, 6, len(frame)) * (rng.random(len(frame)) < share)
        return frame.with_columns((pl.col("part") + pl.Series(delay)).clip(0, parts - 1))

    twice, later = (on_time.sample(fraction=0.02, seed=SEED + n) for n in range(2))
    sent = pl.concat([delayed(on_time, 0.02), twice, delayed(later, 1)])
    return sent.sort("part").partition_by("part", include_key=False)


def test_no_event_is_lost_or_doubled_whatever_strikes(postgres, kafka, topic, tmp_path):
    rng, began = random.Random(SEED), time.monotonic()
    faults = _KILLS * SIZE.kills + _OTHERS * SIZE.other_faults
    rng.shuffle(faults)
    count = SIZE.stream_events
    shop = freshrec.Shop(users=count // 50, items=100 + count // 500, events=count, seed=SEED)
    events = freshrec.simulate(shop).events
    first, second, *parts = disordered(events, len(faults) + 2)
    from_the_future = events.head(1).with_columns(user_id=pl.lit("stray"), timestamp=wall_clock() + 3650 * DAY)

    with fresh_database(postgres.url) as url, Commands(tmp_path) as commands, ThreadPoolExecutor(1) as sender:
        stack = Stack(commands, postgres, kafka, url, topic, rng)
        stack.start_without_servers()
        for part in (first, second):  # Two versions, so that there is one to roll back to.
            stack.send(part, sender).result()
            stack.until(stack.has_read_all)
            stack.until(stack.has_learned_all)
        for fault, part in zip(faults, parts, strict=True):
            sending = stack.send(pl.concat([part, from_the_future]), sender)
            if fault in (Stack.crash_kafka, Stack.add_partition):
                sending.result()  # Else the test would not know what Kafka has taken.
            fault(stack)
            sending.result()
            if rng.random() < 0.7:  # Otherwise the next fault strikes before this one is overcome.
                stack.until(stack.has_read_all)
        stack.until(stack.has_read_all)
        stack.until(stack.has_learned_all)
        for command in stack.running:
            command.stop()

        with stack.rec as rec:
            audit(rec, events.remove(pl.col("user_id").is_in(stack.forgotten)))
            status, reasons = rec.status(), Counter(reject.reason for reject in rec.rejects(None))
        assert sum(n for reason, n in reasons.items() if "in the future" in reason) == len(faults)
        assert not any(partition.gaps for partition in status.partitions)
        assert [command.output for command in commands.started if "Traceback" in command.output] == []

    print(f"\n{status.events:,} events, {sum(one.offset for one in status.partitions):,} records,", end=" ")
    print(f"{status.tasks.total} tasks, {status.live_version} versions, {time.monotonic() - began:.0f} s")
    for name, times in sorted((Counter(fault.__name__ for fault in faults) + stack.tally).items()):
        print(f"{times:4} {name}")
    if SIZE is LONG:  # A run whose faults all found their victims idle would prove little.
        assert stack.tally["consumer killed with events written, not committed"]
        assert stack.tally["scheduler killed inside a transaction"]
