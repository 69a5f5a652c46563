"""Commands that ask the live version."""

from pathlib import Path
from typing import Annotated, Any

import typer

import freshrec
from freshrec.cli.app import Json, command
from freshrec.cli.output import say, show_json, show_table
from freshrec.cli.request import with_request
from freshrec.formatting import free_name, when
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.settings import Settings
from freshrec.pipeline.settings.units import DAY
lazy from freshrec.pipeline.serving.answers import Item, Recommendation
lazy from freshrec.producers.users import read_users

PANEL = "Ask"


@command(PANEL, answers=True)
@with_request
def recommend(
    settings: Settings,
    options: dict[str, Any],
    user: Annotated[list[str] | None, typer.Argument(help="User ids.")] = None,
    users: Annotated[
        Path | None, typer.Option(help="A file of user ids, one a line, or a table with a user column.")
    ] = None,
    shelf: Annotated[str | None, typer.Option(help="A shelf in the settings, whose options apply.")] = None,
    as_json: Json = False,
) -> None:
    """Recommend items. With no user, the list is for a visitor."""
    wanted: list[str | None] = [*(user or []), *(read_users(users, settings) if users else [])]
    if users and not wanted:
        raise FreshrecError(f"{users} names no user.")
    wanted = wanted or [None]
    with freshrec.Freshrec(settings) as rec:
        report_unmatched(rec, options)
        answers = (
            (rec.shelf(shelf, one, **options) for one in wanted) if shelf else rec.recommend_many(wanted, **options)
        )
        for answer in answers:
            if as_json:
                show_json(answer)
            else:
                show_recommendation(rec, answer)


@command(PANEL, answers=True)
@with_request
def similar(settings: Settings, options: dict[str, Any], item: str, as_json: Json = False) -> None:
    """Show the items most like an item."""
    with freshrec.Freshrec(settings) as rec:
        items = rec.similar(item, **options)
        report_unmatched(rec, options)
        if as_json:
            show_json({"item_id": item, "items": items})
        else:
            _show_items(rec, items, f"Like {rec.titles([item])[0] or item}")


@command(PANEL, answers=True)
def audience(
    settings: Settings,
    item: str,
    k: Annotated[int, typer.Option("-k", "--k", help="How many users.")] = 1000,
    exclude_seen: Annotated[
        bool | None, typer.Option("--exclude-seen/--include-seen", help="Leave out those who have had the item.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show the users most likely to want an item."""
    with freshrec.Freshrec(settings) as rec:
        users = rec.audience(item, k, exclude_seen=exclude_seen)
        if as_json:
            show_json({"item_id": item, "users": users})
        else:
            rows = [(one.user_id, one.score) for one in users]
            show_table(["user_id", "score"], rows, f"Likely to want {rec.titles([item])[0] or item}")


@command(PANEL, answers=True)
def interests(settings: Settings, user: str, as_json: Json = False) -> None:
    """Show a user's interests, each with its label, age and nearest items."""
    with freshrec.Freshrec(settings) as rec:
        if as_json:
            show_json({"user_id": user, "interests": rec.interests(user)})
        else:
            show_interests(rec, user)


def report_unmatched(rec: freshrec.Freshrec, options: dict[str, Any]) -> None:
    for name, values in rec.unmatched(**options).items():
        say(
            f"--{name} matched nothing for {', '.join(map(repr, values[:10]))}. Repeat the flag to give several values."
        )


def show_recommendation(rec: freshrec.Freshrec, answer: Recommendation) -> None:
    version = f"version {answer.version}" if answer.version else "no version yet"
    _show_items(rec, answer.items, f"For {answer.user_id or 'a visitor'}: {answer.source}, {version}")


def show_interests(rec: freshrec.Freshrec, user: str) -> None:
    rows = []
    for interest in rec.interests(user):
        ids = [item.item_id for item in interest.items[:3]]
        nearest = ", ".join(title or item for item, title in zip(ids, rec.titles(ids), strict=True))
        age = "" if interest.age is None else f"{interest.age / DAY:.1f}"
        rows.append(
            [
                f"{interest.number}{' (new)' * interest.new}",
                interest.label or "",
                when(interest.since)[:10],
                age,
                nearest,
            ]
        )
    show_table(["interest", "label", "since", "days", "nearest items"], rows, f"Interests of {user}")


def _show_items(rec: freshrec.Freshrec, items: list[Item], heading: str) -> None:
    columns: dict[str, list[object]] = {
        "item_id": [item.item_id for item in items],
        "title": [*rec.titles([item.item_id for item in items])],
        "score": [item.score for item in items],
        "why": [item.reason for item in items],
    }
    for name in (items[0].fields or ()) if items else ():
        columns[name if name == "title" else free_name(name, columns)] = [
            item.fields and item.fields[name] for item in items
        ]
    columns = {name: values for name, values in columns.items() if any(value is not None for value in values)}
    show_table(list(columns) or ["no eligible item"], zip(*columns.values(), strict=True), heading)
