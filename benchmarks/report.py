"""Timing and printing, shared by the benchmarks."""

import os
import platform
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")


def header() -> str:
    """The conditions of a run: commit, hardware and versions."""
    git = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
    commit = subprocess.run(git, capture_output=True, text=True).stdout.strip() or "unknown"
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    cpu = next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.machine())
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers", "numpy"))
    return f"commit {commit}; {cpu}, {os.cpu_count()} cores; Python {platform.python_version()}, {packages}"


def timed(work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    result = work()
    return result, time.perf_counter() - start


def race(peers: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, tuple[float, float]]:
    """Time the peers in turns after one warm-up; return each one's median seconds and its spread."""
    for work in peers.values():
        work()
    return in_turns({name: lambda work=work: timed(work)[1] for name, work in peers.items()}, rounds)


def in_turns(peers: Mapping[str, Callable[[], float]], rounds: int = 3) -> dict[str, tuple[float, float]]:
    """Of the figures that each peer returns, the median, and half the distance between the extremes."""
    found = zip(*([work() for work in peers.values()] for _ in range(rounds)), strict=True)
    return {name: (statistics.median(own), (max(own) - min(own)) / 2) for name, own in zip(peers, found, strict=True)}


def table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is known."""
    print("\n| " + " | ".join(columns) + " |\n| --- |" + " ---: |" * (len(columns) - 1), flush=True)
    for row in rows:
        cells = (f"{cell:,.2f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
