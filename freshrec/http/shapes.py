"""What the routes take: the request's options, with each route's own fields and defaults."""

from collections.abc import Set
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field

from freshrec.arguments import refuse_second_value
from freshrec.pipeline.data.ids import MAX_ID_BYTES, normalise_id
from freshrec.pipeline.serving.request import MAX_K, Label, Options, Request
from freshrec.shelves import Shelves

MAX_USERS = 1000
MAX_ITEMS_A_REPLY = 100_000

Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_BYTES), AfterValidator(normalise_id)]


def to_request(options: Options, **more: Any) -> Request:
    """`more` are the options that the route itself gives. Its `kind` and `items` cannot be given twice."""
    for name in ("kind", "items"):
        if more.get(name):
            refuse_second_value(name, more[name], getattr(options, name))
    return Request(**{name: getattr(options, name) for name in Options.model_fields} | more)


class ListOptions(Options):
    explain: bool = Field(True, description=Options.model_fields["explain"].description)


def to_shelf_request(shelves: Shelves, name: str, arm: str, options: ListOptions, given: Set[str]) -> Request:
    """The `given` options over the shelf's, and this door's default for `explain` unless the shelf has one."""
    given = given | ({"explain"} - shelves.named(name, arm).model_fields_set)
    return shelves.request(name, {option: getattr(options, option) for option in given}, arm)


class VisitOptions(ListOptions):
    user_id: Annotated[Label, AfterValidator(normalise_id)] | None = Field(
        None, description="Whose list it is. Without it, or empty, a visitor's."
    )


class AudienceOptions(BaseModel):
    model_config = Options.model_config

    k: int = Field(1000, ge=1, le=MAX_ITEMS_A_REPLY, description="How many users.")
    exclude_seen: bool | None = Field(
        None, description="Leave out those who have had the item. By default as in lists."
    )


class UsersBody(ListOptions):
    users: list[Id] = Field(min_length=1, max_length=MAX_USERS, description="User ids.")


class SessionBody(ListOptions):
    items: tuple[Id, ...] = Field(max_length=MAX_K, description="What the visitor has just seen, oldest first.")


class RerankBody(ListOptions):
    k: int = Field(MAX_K, ge=1, le=MAX_K, description="How many items; by default all that are eligible.")
    user_id: Id = Field(description="Whose order it is.")
    items: tuple[Id, ...] = Field(max_length=MAX_K, description="The items to put in order.")


class _Body(BaseModel):
    model_config = Options.model_config


class Promotion(_Body):
    version: int = Field(description="A kept version.")


class Rollback(_Body):
    version: int | None = Field(None, description="By default the live version's parent.")


class Erasure(_Body):
    user_id: Id = Field(description="The user to erase.")
