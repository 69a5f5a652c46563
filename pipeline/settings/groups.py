"""What all groups of settings share. A function names the group that it reads, and is type-checked against it."""

from pydantic import BaseModel, ConfigDict

REBUILDS = sentinel("REBUILDS")
"""Marks a field, as in `Annotated[int, REBUILDS]`. Once it has changed, the next refresh trains from nothing."""


class Group(BaseModel):
    # Only the groups that are used alone need a validator, so the others cost no time at start-up.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @classmethod
    def forcing_a_rebuild(cls) -> list[str]:
        return [name for name, field in cls.model_fields.items() if REBUILDS in field.metadata]
