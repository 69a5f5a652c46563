"""What users were shown, from the log of lists and from impression events. Requests wait for this query."""

from collections.abc import Iterable
from itertools import batched
from typing import cast

from sqlalchemy import ColumnElement, Connection, Select, Table, bindparam, func, literal, select, union_all

from freshrec.pipeline.store.schema import events, lists

IMPRESSION = "impression"
"""An event whose type holds this word says that the item was shown."""
_IDS_AT_ONCE = 5000

type Showing = tuple[str, int, str, int]
"""A user, a time, items one a line, and 1 if this is a logged list."""


def _newest(
    table: Table, items: ColumnElement[str], most: int, *where: ColumnElement[bool]
) -> Select[str, int, str, int]:
    user, time = table.c.user_id, table.c.timestamp
    age = func.row_number().over(partition_by=user, order_by=time.desc()).label("age")
    own = user.in_(bindparam("ids", expanding=True)), time >= bindparam("since")
    rows = select(user, time, items.label("shown"), age).where(*own, *where).subquery()
    return select(rows.c.user_id, rows.c.timestamp, rows.c.shown, literal(int(table is lists))).where(
        rows.c.age <= most
    )


# Made once, because making it takes longer than running it.
_READ = union_all(
    _newest(lists, lists.c["items"], 500),
    _newest(events, events.c.item_id, 5000, events.c.event_type.contains(IMPRESSION)),
)


def read_showings(conn: Connection, ids: Iterable[str], since: int) -> list[Showing]:
    """Each user's newest, in any order. The lists of unknown users are no one's."""
    parts = batched((one for one in ids if one and "\0" not in one), _IDS_AT_ONCE, strict=False)
    return [cast(Showing, tuple(row)) for part in parts for row in conn.execute(_READ, {"ids": part, "since": since})]
