"""Who is in which arm since when, and whether they have had a goal event since. Attribution plays no part."""

from collections.abc import Sequence

import polars as pl

from freshrec.pipeline.data.merges import Merges
from freshrec.pipeline.experiments.goals import is_goal
from freshrec.pipeline.experiments.owners import Owners
from freshrec.pipeline.store.figures import StoredExperiment, events_of_users, read_enrolments, replace_enrolments

_KEY = ["user_id", "experiment"]


def enrol(
    owners: Owners,
    experiments: Sequence[StoredExperiment],
    lists: pl.DataFrame,
    responses: pl.DataFrame,
    merges: Merges,
    is_response: pl.Expr,
) -> None:
    """Take in new lists, responses and merges. A merged user keeps the arm and the time of their earliest list."""
    entered = lists.filter(pl.col("experiment") != "").select("experiment", "arm", "timestamp", user_id="owner")
    old = read_enrolments(owners.conn, {*entered["user_id"].unique(), *responses["owner"].unique(), *merges.ids})
    new = (
        pl.concat([merges.reassign(old), entered], how="diagonal")
        .sort("timestamp", "arm")
        .group_by(_KEY)
        .agg(pl.col("arm", "timestamp").first(), pl.col("converted_at").min())
    )
    # A user whose start has moved, or who has gained a visitor's events, may have a goal event that is not new.
    moved = pl.concat([new.join(old, [*_KEY, "timestamp"], "anti"), new.filter(pl.col("user_id").is_in(merges.ids))])
    earlier = owners.near(events_of_users, moved.rename({"user_id": "owner"}), 0, None).filter(is_response)
    events = pl.concat(
        [
            responses.select("event_type", "moment", user_id="owner"),
            earlier.select("event_type", moment="timestamp", user_id="owner"),
        ]
    )
    counts = pl.any_horizontal((pl.col("experiment") == one.key) & is_goal(one.goal) for one in experiments)
    goals = new.join(events, "user_id").filter(counts, pl.col("moment") >= pl.col("timestamp"))
    new = new.join(goals.group_by(_KEY).agg(pl.col("moment").min()), _KEY, "left")
    new = new.with_columns(converted_at=pl.min_horizontal("converted_at", "moment")).select(old.columns)
    gone, come = (one.join(other, old.columns, "anti", nulls_equal=True) for one, other in ((old, new), (new, old)))
    replace_enrolments(owners.conn, gone, come)
