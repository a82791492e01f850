"""Timing contenders against each other in one run."""

import time
from collections.abc import Callable, Mapping
from statistics import median

import torch

from udctoolbox.core.devices import device_name, pick_device

Contenders = Mapping[str, Callable[[], object]]


def seconds(function: Callable[[], object], repeats: int = 1) -> float:
    started = time.perf_counter()
    for _ in range(repeats):
        function()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return (time.perf_counter() - started) / repeats


def race(title: str, contenders: Contenders, rounds: int = 3, repeats: int = 1) -> None:
    """Warm each up, time them in turn for some rounds of calls, and print medians with their ratio to the first's."""
    first = {name: seconds(function) for name, function in contenders.items()}
    report(title, contenders, first, rounds, repeats)


def report(title: str, contenders: Contenders, first: Mapping[str, float], rounds: int, repeats: int = 1) -> None:
    repeats = 5 if torch.cuda.is_available() else repeats
    times = [[seconds(function, repeats) for function in contenders.values()] for _ in range(rounds)]
    medians = [median(column) for column in zip(*times, strict=True)]
    print(f"\n{title}; {device_name(pick_device())}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    for name, value in zip(contenders, medians, strict=True):
        print(
            f"  {name:<46}{1e3 * value:10.1f} ms {value / medians[0]:7.2f}x   first call {first[name]:.1f} s",
            flush=True,
        )
