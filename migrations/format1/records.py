"""Versions' records, from format 1 to 2, which says what each version left out."""

import re

import sqlalchemy as sa

_versions = sa.table("versions", sa.column("number"), sa.column("record", sa.JSON))
# The types that keep an item out of its user's lists. Format 1 put only `dislike` into timelines.
_REJECTING = re.compile(
    r"(?:^|[^a-z])(?:cancel(?:l?ed|l?ation)?|return(?:ed)?|refund(?:ed)?|dislike[ds]?|hide|hidden|dismiss(?:ed)?"
    r"|block(?:ed)?|down.?vote[d]?|thumbs?.?down|not.?interested)(?:$|[^a-z])"
)


def convert(conn: sa.Connection) -> None:
    aside = conn.scalars(sa.text("SELECT id FROM tasks WHERE set_aside ORDER BY id")).all()
    types = conn.scalars(sa.text("SELECT DISTINCT event_type FROM events WHERE event_type <> 'dislike'"))
    rejections = any(map(_REJECTING.search, types.all()))
    # Format 1 also kept the events of excluded time ranges, and of tasks that were set aside, out of timelines.
    ranges = conn.scalar(sa.text("SELECT count(*) FROM exclusions WHERE user_id IS NULL"))
    for record in conn.scalars(sa.select(_versions.c.record)).all():
        learned = record["first_task"] if record["verdict"] == "refused" else record["last_task"] + 1
        left_out = [task for task in aside if task < learned]
        metrics = record["metrics"]
        metrics |= {name.replace("_queries", "_users"): metrics[name] for name in metrics if name.endswith("_queries")}
        record |= {"format": 2, "settings_format": 1, "left_out": left_out}
        record["outdated"] = bool(rejections or ranges or left_out)
        conn.execute(sa.update(_versions).where(_versions.c.number == record["number"]).values(record=record))
