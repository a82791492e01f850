"""Sharing a job's files among the processes that torchrun started.

Nothing is shared outside ``sharing``, since a host program may well call the library from one of its ranks alone.
"""

import os
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from udctoolbox.errors import InputError

T = TypeVar("T")
_PATIENCE = timedelta(hours=24)  # the others wait for the process with the longest video
_MEETING = timedelta(hours=2)  # the first process may decode a large dataset before it joins
_REPORTED = (InputError, OSError, FloatingPointError)


@dataclass
class _Team:
    group: Any
    rank: int
    size: int
    failed: bool = False
    """Whether all the processes know of an error."""


_team: ContextVar[_Team | None] = ContextVar("team", default=None)


@contextmanager
def process_group(backend: str, timeout: timedelta, **arguments: Any) -> Iterator[None]:
    """torch's default process group, for the length of a block. Without ``arguments`` it is torchrun's."""
    import torch.distributed

    if not arguments:
        store, rank, size = _torchruns_store(os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT"))
        store.set_timeout(timeout)
        store = torch.distributed.PrefixStore(_fresh_prefix(store, rank, size, timeout), store)
        arguments = dict(store=store, rank=rank, world_size=size)
    torch.distributed.init_process_group(backend, timeout=timeout, **arguments)
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()


@cache
def _torchruns_store(host: str | None, port: str | None) -> tuple[Any, int, int]:
    """The store, rank and world size. Rank 0 may host the store, which must not close between two groups."""
    import torch.distributed

    return next(torch.distributed.rendezvous("env://", timeout=_MEETING))


def _fresh_prefix(store: Any, rank: int, size: int, timeout: timedelta) -> str:
    """A name that these processes agree on, and that no earlier ones have used.

    torchrun's store outlives a restart, and still holds the addresses of the dead. Nodes count restarts differently,
    so each process posts a random name, under which rank 0 answers with its own until all have confirmed that.
    """
    own, deadline = uuid.uuid4().hex, time.monotonic() + timeout.total_seconds()
    if rank:
        store.set(f"udctool/hello/{rank}", own)
        prefix: str = store.get(f"udctool/answer/{own}").decode()
        store.add(f"udctool/confirmed/{prefix}", 1)
        return prefix
    while store.add(f"udctool/confirmed/{own}", 0) < size - 1:
        if time.monotonic() > deadline:
            raise TimeoutError("Not all of torchrun's processes have started.")
        for other in range(1, size):
            store.set(f"udctool/answer/{store.get(f'udctool/hello/{other}').decode()}", own)
        time.sleep(0.02)
    return own


@contextmanager
def sharing() -> Iterator[None]:
    """Under torchrun, let ``restore_files``, ``evaluate`` and ``synthesize`` share their files among the processes.

    Every process must enter this block and make the same calls. Each gets the whole result, or the first error.
    """
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or _team.get():
        yield
        return
    import torch
    import torch.distributed as dist

    with ExitStack() as stack:
        group = None
        if dist.is_initialized():
            group = dist.new_group(backend="gloo", timeout=_PATIENCE)
            stack.callback(dist.destroy_process_group, group)
        else:
            stack.enter_context(process_group("gloo", _PATIENCE))
            if gpus := torch.cuda.device_count():
                stack.enter_context(torch.cuda.device(int(os.environ.get("LOCAL_RANK", "0")) % gpus))
        stack.callback(_team.reset, _team.set(team := _Team(group, dist.get_rank(), dist.get_world_size())))
        try:
            yield
        except _REPORTED as error:
            if not team.failed:
                with suppress(*_REPORTED):
                    gathered(error)  # which meets the next exchange of the others, whichever that is
            raise
        gathered(None)


def is_first() -> bool:
    """Whether this process is the one that does what cannot be shared."""
    return (team := _team.get()) is None or team.rank == 0


def my_share(items: Sequence[T], names: Sequence[object] | None = None) -> Sequence[T]:
    """This process's items. All must have the same ones, or ``names`` for them, and none goes on until all have."""
    if (team := _team.get()) is None:
        return items
    from udctoolbox.core.caches import digest

    if len(set(gathered(digest([str(name) for name in names or items])))) > 1:
        team.failed = True
        raise InputError("The processes do not see the same files. Give every machine the same paths and data.")
    return items[team.rank :: team.size]


def gathered(value: T) -> list[T]:
    """Each process's value, in the order of their ranks."""
    if (team := _team.get()) is None:
        return [value]
    import torch.distributed

    values: list[Any] = [None] * team.size
    torch.distributed.all_gather_object(values, value, team.group)
    for error in values:
        if isinstance(error, Exception):
            team.failed = True
            raise error
    return values
