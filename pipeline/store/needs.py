"""Whether the store holds what some models need."""

from sqlalchemy import Connection, func, select

from freshrec.pipeline.store.schema import events, triples

_EVENTS_LOOKED_AT = 10_000


def has_graph(conn: Connection) -> bool:
    return conn.scalar(select(triples.c.revision).limit(1)) is not None


def lacks_domains(conn: Connection) -> bool:
    """Whether there are events, and none of the newest names a domain."""
    newest = select(events.c.domain).order_by(events.c.timestamp.desc()).limit(_EVENTS_LOOKED_AT).subquery()
    stored, named = conn.execute(select(func.count(), func.count(newest.c.domain))).one()
    return bool(stored and not named)
