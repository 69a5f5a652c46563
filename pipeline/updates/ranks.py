"""The processes that `torchrun` starts for one refresh. Without it there is one rank, and nothing here costs anything.

Rank 0 chooses each job and commits it. Every rank reads the job's events itself and holds the whole model. They
split the training batches and add up their gradients, so all of them take the same steps.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from freshrec.pipeline.errors import ConflictError, FreshrecError

# The others wait while rank 0 loads a log. A rank that dies is noticed at once, by its closed connection.
_PATIENCE = timedelta(hours=6)


def rank() -> int:
    return dist.get_rank() if count() > 1 else 0


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


@contextmanager
def joined(device: str) -> Iterator[None]:
    try:
        if device == "cuda" and torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("gloo", timeout=_PATIENCE)  # Embedding rows are in host memory on any device.
    except (RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise FreshrecError(
            f"The ranks could not be set up: {cause}. Check torchrun's options, and that GLOO_SOCKET_IFNAME names "
            "a network interface on which they reach each other."
        ) from None
    try:
        yield
    finally:
        dist.destroy_process_group()


def share[T](value: T) -> T:
    """Rank 0's value, on every rank."""
    values = [value]
    if count() > 1:
        with _plain_losses():
            dist.broadcast_object_list(values)
    return values[0]


def next_order() -> Any:
    """What rank 0 shares next; None once it has ended. If it failed, it says why itself."""
    with suppress(FreshrecError):
        return share(None)
    return None


def agree(*facts: object) -> None:
    """Go on only if every rank is alive and has come to the same facts."""
    if count() > 1:
        found: list[object] = [None] * count()
        with _plain_losses():
            dist.all_gather_object(found, facts)
        if any(theirs != facts for theirs in found):
            raise ConflictError("The store changed while the ranks were reading it. Nothing was committed; run again.")


def gather(tensors: list[Tensor]) -> list[Tensor]:
    """Each tensor with the rows of all ranks, in their order, on the host.

    All go in one message, because an exchange costs more by its wait than by its size.
    """
    # Copied, because an empty tensor from numpy has a stride that cannot be read as bytes.
    raw = [one.cpu().flatten().clone(memory_format=torch.contiguous_format).view(torch.uint8) for one in tensors]
    flat, sizes = torch.cat(raw), _of_all(torch.tensor([len(one) for one in raw]))  # [ranks, tensors]
    totals = sizes.sum(1).tolist()
    padded = _of_all(F.pad(flat, (0, max(totals) - len(flat))))
    parts = [row[:total].split(own) for row, total, own in zip(padded, totals, sizes.tolist(), strict=True)]
    return [
        torch.cat(theirs).view(tensor.dtype).view(-1, *tensor.shape[1:])
        for tensor, *theirs in zip(tensors, *parts, strict=True)
    ]


def _of_all(own: Tensor) -> Tensor:
    found = own.new_empty(count() * len(own))
    with _plain_losses():
        dist.all_gather_into_tensor(found, own)
    return found.view(count(), -1)


@contextmanager
def _plain_losses() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise FreshrecError("A rank was lost, so this refresh committed nothing. Run it again.") from error
