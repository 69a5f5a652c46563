"""The stores that released code wrote, loaded into an empty database."""

import json
import lzma
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg2

FOLDER = Path(__file__).with_name("format1")


def load_store(model: str, url: str) -> dict:
    """Fill the database, and return what `write_stores.record` noted of it."""
    name = f"{model}-{'sqlite' if url.startswith('sqlite') else 'postgres'}"
    dump = lzma.decompress((FOLDER / f"{name}.sql.xz").read_bytes()).decode()
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as conn:
            conn.executescript(f"PRAGMA journal_mode=WAL; {dump}")
    else:
        with closing(psycopg2.connect(url)) as conn, conn:
            conn.cursor().execute(dump)
    return json.loads(lzma.decompress((FOLDER / f"{name}.json.xz").read_bytes()))
