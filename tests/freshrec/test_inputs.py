import gzip

import pytest

from freshrec import Freshrec
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.store.events import newest_batch


def log_of(rows):
    lines = (f"u{n % 7},i{n},{'never' if n % 100 == 99 else 1_700_000_000 + n}\n" for n in range(rows))
    return "user_id,item_id,timestamp\n" + "".join(lines)


@pytest.fixture
def rec(tmp_path, monkeypatch):
    monkeypatch.setattr("freshrec.producers.lines.BLOCK_CHARS", 1000)
    with Freshrec(f"sqlite:///{tmp_path / 'store.db'}") as rec:
        yield rec


def test_a_long_file_commits_a_few_chunks_at_a_time_and_loses_nothing(rec, tmp_path):
    (path := tmp_path / "log.csv").write_text(log_of(4000))
    counts = rec.ingest(path)
    assert (counts.accepted, counts.duplicates, counts.rejected) == (3960, 0, 40)
    with rec.store.read() as conn:
        assert 3 < path.stat().st_size / 1000 / newest_batch(conn) <= 5


def test_a_file_that_is_cut_short_is_stored_up_to_the_line_that_the_error_names(rec, tmp_path):
    (path := tmp_path / "log.csv.gz").write_bytes(gzip.compress(log_of(8000).encode())[:-1000])
    with pytest.raises(FreshrecError, match="cut short") as error:
        rec.ingest(path)
    line = int(str(error.value).partition("after line ")[2].split()[0])
    assert rec.status().events + rec.status().rejects == line - 1 > 4000
