"""Long work says how far it is. A front door decides whether anyone sees that."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

type Display = Callable[[Iterable[Any], str], Iterable[Any]]

display: ContextVar[Display | None] = ContextVar("display", default=None)


def track[T](steps: Iterable[T], label: str) -> Iterable[T]:
    show = display.get()
    return steps if show is None else show(steps, label)
