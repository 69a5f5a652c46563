"""Read a file of user ids."""

import re
from pathlib import Path

import polars as pl

from freshrec.pipeline.data.ids import id_problem, id_text
from freshrec.pipeline.errors import FreshrecError
from freshrec.pipeline.ingestion.parser.columns import EVENTS, ColumnError, Kind, plain_name
from freshrec.pipeline.ingestion.parser.rows import all_or_refuse
from freshrec.pipeline.settings.reading import ReadingSettings
from freshrec.producers.delimited import Table
from freshrec.producers.headers import find_table
from freshrec.producers.opening import open_source

_USER = EVENTS.fields[0]
_USERS = Kind("lists", (_USER,))
_PRECISE, _VAGUE = set(_USER.usual.split()), {*_USER.vague.split(), "id"}


def read_users(path: Path, settings: ReadingSettings) -> list[str]:
    """The user column of a table, or else one id a line. A bad row is refused, so none goes unanswered."""
    try:
        source = open_source(path, _USERS, settings.model_copy(update={"columns": {}}), _find_layout)
    except ColumnError:
        raise FreshrecError(
            f"Cannot tell which column of {path} holds the users. Name one user_id, or give one id a line."
        ) from None
    users: list[str] = []
    for rows in source.chunks():
        ids = rows.fields.select(id_text("user_id", rows.fields.schema["user_id"]).alias("user_id"))
        users += all_or_refuse(rows, ids, id_problem("user_id"))["user_id"].to_list()
    return users


def _find_layout(head: pl.DataFrame, kind: Kind, settings: ReadingSettings, partition: dict[str, str]) -> Table:
    """A plain list is not searched for a header as a table is: `user 7` and `auth0|7` are ids."""
    texts = head["text"]
    has_columns = texts.str.replace_all('"[^"]*"', "").str.contains("[,;\t]").sum() * 2 > len(texts)
    if has_columns or any("|" in text and _PRECISE & set(map(plain_name, text.split("|"))) for text in texts):
        return find_table(head, kind, settings, partition)
    first_line = 1
    for place, (line, text) in enumerate(head.iter_rows()):
        if plain_name(text) in (_PRECISE if place else _PRECISE | _VAGUE):
            first_line = line + 1
            break
        if re.fullmatch(r'"?[^\s"=`]+"?', text.strip()):  # An id: only a title may stand above the header.
            break
    return Table("\t", first_line, 1, {"user_id": 0}, None)
