"""Errors that a user can act on. The message names the cause and the remedy."""

from typing import Self


class FreshrecError(Exception):
    """The root of every error that is shown as a plain message, without a traceback."""


class NotEnoughDataError(FreshrecError):
    """There are too few events to train on, or no version to answer from yet."""


class ConflictError(FreshrecError):
    """Another process changed the store first. Nothing was written, and trying again is safe."""


class DamagedVersionError(FreshrecError):
    """A stored checkpoint fails its checksum, or does not fit its model. It is never served or learned from."""


class FormatError(FreshrecError):
    """Something in the store was written by another release."""

    @classmethod
    def newer(cls, what: str) -> Self:
        return cls(f"{what} is from a newer release. Upgrade freshrec to use it.")

    @classmethod
    def older(cls, what: str) -> Self:
        return cls(f"{what} is from an older release. Run `freshrec migrate`.")


class NotFoundError(FreshrecError):
    """The user or item that was asked about is unknown."""


class NoInterestsError(FreshrecError):
    """The live model does not describe a user by interest vectors."""


class BusyError(FreshrecError):
    """Another process is refreshing this store."""


class NoGoalEventError(NotEnoughDataError):
    """Waiting may cure it, but the goal is more likely mistyped."""
