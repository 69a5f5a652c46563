import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from freshrec.pipeline.ingestion.ingest import ingest
from freshrec.pipeline.store import dialects
from freshrec.pipeline.store.database import Store, StoreUnavailableError
from freshrec.pipeline.store.ledger import lock_ledger
from tests.streams import at, stored


class Stall:
    """Stops whoever reads it, as a frozen process stops."""

    def __init__(self):
        self.reached, self.woken = threading.Event(), threading.Event()

    def read(self, *_):
        self.reached.set()
        self.woken.wait(120)
        return b""

    readline = read


@pytest.mark.parametrize(
    "freeze",
    [
        lambda conn, stall: stall.read(),
        lambda conn, stall: conn.connection.cursor().copy_expert("COPY events FROM STDIN", stall),
    ],
    ids=["between statements", "in a COPY"],
)
def test_a_frozen_writer_loses_its_transaction_and_the_others_go_on(postgres_url, monkeypatch, freeze):
    monkeypatch.setattr(dialects, "FROZEN_SECONDS", 1)
    stall = Stall()

    def write():
        with store.write() as conn:
            lock_ledger(conn)
            freeze(conn, stall)

    with Store(postgres_url) as store, ThreadPoolExecutor(1) as pool:
        frozen = pool.submit(write)
        assert stall.reached.wait(120)
        assert ingest(store, at(1)).accepted == 1
        stall.woken.set()
        with pytest.raises(StoreUnavailableError):
            frozen.result()
        assert stored(store) == [("u", "i", 1)]


def test_a_writer_that_is_only_slow_is_waited_for(postgres_url):
    with Store(postgres_url) as store, ThreadPoolExecutor(1) as pool:
        with store.write() as conn:
            lock_ledger(conn)
            waiting = pool.submit(ingest, store, at(1))
            conn.exec_driver_sql("SELECT pg_sleep(2.5)")
        assert waiting.result().accepted == 1
