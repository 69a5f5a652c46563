"""Which list each event is due to, and the shelves' figures by day.

An event's list depends only on what is stored, not on the order in which it came. So an event can be attributed
again at any time, and the figures change by the difference.
"""

import polars as pl
from sqlalchemy import Connection

from freshrec.pipeline.experiments.owners import Owners
from freshrec.pipeline.settings.units import DAY
from freshrec.pipeline.store.events import IDENTITY
from freshrec.pipeline.store.figures import PLACE, add_to_days, read_attributions, read_outcomes, save_attributions
from freshrec.pipeline.store.lists import ITEM_SEPARATOR, lists_of_requests, lists_of_users, places_seen

_DAY = (pl.col("timestamp") // DAY * DAY).alias("day")


def count_lists(conn: Connection, lists: pl.DataFrame, counted_batch: int) -> None:
    """Add new lists to their days, with the users who have no list there in the batches that were counted."""
    for (day,), part in lists.with_columns(_DAY).group_by("day"):
        users = part.filter(pl.col("user_id") != "").select("user_id", *PLACE, "day").unique()
        seen = places_seen(conn, users["user_id"].unique(), day, day + DAY, counted_batch)
        new = users.join(seen, ["user_id", *PLACE], "anti")
        add_to_days(conn, pl.concat([part.with_columns(lists=1), new.with_columns(users=1)], how="diagonal"))


def attribute(owners: Owners, events: pl.DataFrame, window: int) -> pl.DataFrame:
    """The events with the `request_id` of their list, which is empty if they have none.

    That is the list that an event names, or else its owner's last one in the window that showed the item.
    `moment` is the event's time, but never before a list that it names: a sender's clock may be behind.
    """
    named = lists_of_requests(owners.conn, events["request_id"].drop_nulls().unique())
    events = events.join(named.select("request_id", named_at="timestamp"), "request_id", "left")
    shown = (
        owners.near(lists_of_users, events.filter(pl.col("named_at").is_null()), window, 0)
        .select("owner", "timestamp", shown_by="request_id", item_id=pl.col("items").str.split(ITEM_SEPARATOR))
        .explode("item_id")
        .join(events, ["owner", "item_id"], "semi")
        .sort("timestamp", "shown_by")
    )
    found = events.sort("timestamp").join_asof(
        shown, on="timestamp", by=["owner", "item_id"], tolerance=window, check_sortedness=False
    )
    return found.with_columns(
        request_id=pl.when(pl.col("named_at").is_null()).then("shown_by").otherwise("request_id").fill_null(""),
        moment=pl.max_horizontal("timestamp", "named_at"),
    )


def count_responses(owners: Owners, attributed: pl.DataFrame, is_goal: pl.Expr) -> None:
    """Store the attributions that have changed, and correct the days of the lists that won or lost an event."""
    conn, old = owners.conn, owners.near(read_attributions, attributed, 0, 0).select(*IDENTITY, was="request_id")
    changed = attributed.join(old, IDENTITY, "left").filter(pl.col("request_id") != pl.col("was").fill_null(""))
    if changed.is_empty():
        return
    touched = pl.concat([changed["request_id"], changed["was"]]).drop_nulls().unique().to_list()
    before = read_outcomes(conn, touched)
    value = pl.when(is_goal).then("value").fill_null(0.0)
    save_attributions(conn, changed.with_columns(goal=is_goal.cast(pl.Int64), value=value))
    changes = [
        outcomes.with_columns(_DAY, pl.col("converted", "value") * sign, clicked=sign)
        for outcomes, sign in ((before, -1), (read_outcomes(conn, touched), 1))
    ]
    add_to_days(conn, pl.concat(changes))
