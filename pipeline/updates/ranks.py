"""The processes that `torchrun` starts to share refreshes. Without it there is one rank, and nothing here costs time.

Rank 0 chooses each job and commits it. Every rank holds the job's events and the whole model. They share out the
queries to score, the batches to train on and the memories to make, and then gather the results, so that all of them
come to the same version.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from freshrec.pipeline.data.arrays import Array
from freshrec.pipeline.errors import ConflictError, FreshrecError

# A rank that dies is noticed at once, by its closed connection. The first limit is for one that hangs in a refresh.
_PATIENCE = timedelta(hours=6)
_PATIENCE_FOR_ORDERS = timedelta(days=3650)

_orders: Any = None
"""The process group in which the other ranks wait for the next job."""


class RankLostError(FreshrecError):
    """A rank has died. The others can do no more."""


class RankFailedError(FreshrecError):
    """Another rank has given up this refresh. All of them can go on to the next."""


class RankCrashedError(Exception):
    """The same after an unforeseen error. It is no FreshrecError, so it counts as a failed attempt at the tasks."""


@dataclass(frozen=True)
class _Failure:
    rank: int
    cause: str
    kind: type[Exception]


def rank() -> int:
    return dist.get_rank() if count() > 1 else 0


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


@contextmanager
def joined(device: str) -> Iterator[None]:
    global _orders
    try:
        if device == "cuda" and torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("gloo", timeout=_PATIENCE)  # Embedding rows are in host memory on any device.
        _orders = dist.new_group(timeout=_PATIENCE_FOR_ORDERS)
    except (RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise FreshrecError(
            f"The ranks could not be set up: {cause}. Check torchrun's options, and that GLOO_SOCKET_IFNAME names "
            "a network interface on which they reach each other."
        ) from None
    try:
        yield
    finally:
        _orders = None
        dist.destroy_process_group()


def order[T](job: T) -> T:
    """Rank 0's job, on every rank."""
    jobs = [job]
    if count() > 1:
        with _plain_losses():
            dist.broadcast_object_list(jobs, group=_orders)
    return jobs[0]


def dismiss() -> None:
    """On rank 0: there are no more jobs. All is committed by now, so a rank that has gone no longer matters."""
    with suppress(RankLostError):
        order(None)


def next_order() -> Any:
    """On the others: the next job; None once rank 0 has ended. If it failed, it says why itself."""
    with suppress(RankLostError):
        return order(None)
    return None


@contextmanager
def together() -> Iterator[None]:
    """The block ends well on every rank or on none. One that fails tells the others at their next `gather`."""
    try:
        yield
    except RankLostError, RankFailedError, RankCrashedError:
        raise
    except Exception as error:
        with suppress(RankLostError, RankFailedError, RankCrashedError):
            if isinstance(error, FreshrecError):
                gather(_Failure(rank(), str(error), RankFailedError))
            else:
                gather(_Failure(rank(), type(error).__name__, RankCrashedError))
        raise
    gather(None)


def gather[T](own: T) -> list[T]:
    """What each rank gives, in their order."""
    found: list[Any] = [own] * count()
    if count() > 1:
        with _plain_losses():
            dist.all_gather_object(found, own)
    for one in found:
        if isinstance(one, _Failure):
            raise one.kind(f"Rank {one.rank} failed, so this refresh committed nothing: {one.cause}")
    return found


def gather_lists[T](own: list[T]) -> list[T]:
    return [one for theirs in gather(own) for one in theirs]


def agree(*facts: object) -> None:
    """Go on only if every rank has come to the same facts."""
    if any(theirs != facts for theirs in gather(facts)):
        raise ConflictError("The store changed while the ranks were reading it. Nothing was committed; run again.")


def own_share(places: Array) -> Array:
    return places[rank() :: count()]


def shared_out[T, R](work: Callable[[T], R], parts: Sequence[T]) -> list[R]:
    """The result for each part, on every rank, though each works on only its share of them."""
    found = gather([work(part) for part in parts[rank() :: count()]])
    return [found[number % len(found)][number // len(found)] for number in range(len(parts))]


@contextmanager
def _plain_losses() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RankLostError("A rank was lost, so this refresh committed nothing. Run it again.") from error
