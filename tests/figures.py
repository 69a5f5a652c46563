"""Made-up logs of lists, and their figures counted one row at a time, with none of freshrec's code."""

from collections import Counter, defaultdict
from datetime import UTC, datetime

import polars as pl

from freshrec import Freshrec
from freshrec.pipeline.experiments.log import store_lists
from freshrec.pipeline.settings.units import DAY
from freshrec.pipeline.store.lists import LIST_SCHEMA, new_request_id
from freshrec.shelves import Shelves

SETTINGS = {
    "shelves": {"home": {"k": 5}, "cart": {"k": 3}},
    "experiments": {"first": {"shelf": "home", "arms": {"ours": "external", "personal": {}}}},
    "goal": "purchase",
}


def listed(rec: Freshrec, user: str, time: int, items: list[str], shelf: str = "home") -> dict:
    """The row that the log would have for such a list."""
    place = Shelves(rec.settings).place(shelf, user)
    row = (new_request_id(time), user, time, shelf, place.experiment, place.arm, 1, [] if place.external else items)
    return dict(zip(LIST_SCHEMA, row, strict=True))


def log_lists(rec: Freshrec, lists: list[dict]) -> None:
    frame = pl.DataFrame([one | {"items": "\n".join(one["items"])} for one in lists], LIST_SCHEMA)
    with rec.store.write() as conn:
        store_lists(conn, frame, Shelves(rec.settings).experiments.values(), rec.settings)


def count_by_rows(lists: list[dict], events: list[dict], merges: list[tuple[str, str, int]] = ()) -> tuple[dict, dict]:
    """The days, and each arm's users and converted users. A merge is a visitor, a user and a time."""

    def owner(row):
        user = row["user_id"]
        for visitor, heir, until in merges:
            user = heir if user == visitor and row["timestamp"] < until else user
        return user

    lists = sorted(lists, key=lambda one: (one["timestamp"], one["request_id"]))
    events = {(e["user_id"], e["item_id"], e["timestamp"], e["event_type"]): e for e in events}.values()
    events = [event for event in events if event["event_type"] != "impression"]
    by_id, by_owner, responses = {one["request_id"]: one for one in lists}, defaultdict(list), defaultdict(list)
    for one in lists:
        by_owner[owner(one)].append(one)
    for event in events:
        own = by_owner.get(owner(event), [])
        shown = [x for x in own if event["item_id"] in x["items"] and 0 <= event["timestamp"] - x["timestamp"] <= DAY]
        if due := by_id.get(event.get("request_id")) or (shown and shown[-1]):
            responses[due["request_id"]].append(event)
    groups, days = defaultdict(list), {}
    for one in lists:
        groups[str(datetime.fromtimestamp(one["timestamp"] // 10**6, UTC).date()), one["shelf"], one["arm"]].append(one)
    for key, group in groups.items():
        each = [responses[one["request_id"]] for one in group]
        bought = [[event for event in own if event["event_type"] == "purchase"] for own in each]
        value = sum(event.get("value", 0) for own in bought for event in own)
        users = len({one["user_id"] for one in group} - {""})
        days[key] = len(group), users, sum(map(bool, each)), sum(map(bool, bought)), round(value, 2)
    users, converted = Counter(), Counter()
    for user, own in by_owner.items():
        if first := next((one for one in own if one["arm"]), None):
            users[first["arm"]] += 1
            converted[first["arm"]] += any(
                max(event["timestamp"], by_id.get(event.get("request_id"), event)["timestamp"]) >= first["timestamp"]
                for event in events
                if event["event_type"] == "purchase" and owner(event) == user
            )
    return days, {arm: (users[arm], converted[arm]) for arm in users}


def reported(rec: Freshrec) -> tuple[dict, dict]:
    """The same, as freshrec gives them."""
    days = {
        (day.day, day.shelf, day.arm or ""): (
            *(day.lists, day.users, round(day.click_rate * day.lists), round(day.goal_rate * day.lists)),
            round(day.value, 2),
        )
        for day in rec.shelf_days()
    }
    return days, {name: (arm.users, arm.converted) for name, arm in rec.experiment("first").arms.items() if arm.users}
