"""Reading back what a test has put into the catalogue."""

from freshrec.pipeline.data.schemas import ITEM_SCHEMA
from freshrec.pipeline.store.catalogue import current_revision, read_items


def stored_items(rec, after_revision=0):
    """The ids, attributes and vectors."""
    with rec.store.read() as conn:
        return read_items(conn, after_revision).drop(ITEM_SCHEMA.names()[1:])


def revision(rec):
    with rec.store.read() as conn:
        return current_revision(conn)


def reasons(rec):
    return {one.origin: one.reason for one in rec.rejects()}
