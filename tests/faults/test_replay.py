import itertools
import random
import time
from collections import Counter
from contextlib import nullcontext

import freshrec
from freshrec import Freshrec
from tests.faults.audit import audit
from tests.faults.processes import Commands
from tests.faults.sizes import LONG, SEED, SIZE, TINY
from tests.pipeline.training.test_operations import fingerprint
from tests.services import fresh_database
from tests.streams import wait_until


def stage(rec: Freshrec) -> str:
    status = rec.status()
    return "windows" if status.live_version else "base" if status.tasks.total else "ingest"


def test_a_killed_replay_resumes_to_the_version_of_an_unbroken_one(store_url, tmp_path):
    count, rng, kills = SIZE.replay_events, random.Random(SEED), Counter()
    events = freshrec.simulate(freshrec.Shop(users=count // 40, items=200, events=count, seed=SEED)).events
    files = [tmp_path / f"{n}.csv" for n in range(4)]
    for file, part in zip(
        files, events.sample(fraction=1, shuffle=True, seed=SEED).iter_slices(count // 4), strict=True
    ):
        part.write_csv(file)

    def new_store(number):
        on_postgres = store_url.startswith("postgres")
        return fresh_database(store_url) if on_postgres else nullcontext(f"sqlite:///{tmp_path}/{number}.db")

    with Commands(tmp_path) as commands:

        def replay(url):
            return commands.start("replay", *files, "--window=3d", "--last=6", db=url, **TINY)

        with Freshrec(store_url, **TINY) as rec:
            unbroken, began = replay(store_url), time.monotonic()
            assert unbroken.wait() == 0, unbroken.output
            seconds, expected = time.monotonic() - began, (rec.status().live_version, fingerprint(rec))

        for number in itertools.count():
            with new_store(number) as url, Freshrec(url, **TINY) as rec:
                while kills.total() < SIZE.replay_kills:
                    command = replay(url)
                    if command.wait(rng.uniform(0, 0.7 * seconds)) is not None:
                        seconds *= 0.9  # The machine may have become less busy.
                        break
                    command.kill()
                    kills[stage(rec)] += 1
                    wait_until(lambda: is_unlocked(rec))
                else:
                    command = replay(url)
                assert command.wait() == 0, command.output
                assert (rec.status().live_version, fingerprint(rec)) == expected
                audit(rec, events)
            if kills.total() == SIZE.replay_kills:
                break
    print(f"\n{count:,} events; {number + 1} replays, killed during {dict(kills)}")
    assert SIZE is not LONG or kills.keys() == {"ingest", "base", "windows"}


def is_unlocked(rec: Freshrec) -> bool:
    """Postgres frees a dead process's lock when it notices, which takes a moment."""
    with rec.store.try_lock("refresh") as held:
        return held
