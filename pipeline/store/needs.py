"""Whether the store holds what some models and lists need."""

from sqlalchemy import Connection, func, select

from freshrec.pipeline.store.schema import events, items, triples

EVENTS_LOOKED_AT = 10_000


def has_graph(conn: Connection) -> bool:
    return conn.scalar(select(triples.c.revision).limit(1)) is not None


def has_items(conn: Connection) -> bool:
    return conn.scalar(select(items.c.revision).limit(1)) is not None


def lacks_domains(conn: Connection) -> bool:
    """Whether there are events, and none of the newest names a domain."""
    newest = select(events.c.domain).order_by(events.c.timestamp.desc()).limit(EVENTS_LOOKED_AT).subquery()
    stored, named = conn.execute(select(func.count(), func.count(newest.c.domain))).one()
    return bool(stored and not named)


def catalogue_coverage(conn: Connection) -> float | None:
    """The share of the newest events whose item is in the catalogue; None if there is no event."""
    newest = select(events.c.item_id).order_by(events.c.timestamp.desc()).limit(EVENTS_LOOKED_AT).subquery()
    # A subquery for each event, because a join might read the whole catalogue.
    listed = select(items.c.revision).where(items.c.item_id == newest.c.item_id, items.c.dropped.is_(None))
    stored, covered = conn.execute(select(func.count(), func.count(listed.scalar_subquery())).select_from(newest)).one()
    return covered / stored if stored else None
