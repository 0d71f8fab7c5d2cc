"""Where shard functions run: in this process, or on Dask workers."""

import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from translate.errors import Error, InputError
from translate.metadata import Recipe
from translate.models.model import Model

if TYPE_CHECKING:
    import distributed

# Calls `function(model, *arguments)` for each tuple of arguments, and yields the results in any order.
Runner = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], Iterator[Any]]


@contextmanager
def runner(
    model: Model, device: str | None, workers: int | None, scheduler: str | None, scratch: Path
) -> Iterator[Runner]:
    if workers is None and scheduler is None:
        yield lambda function, calls: (function(model, *arguments) for arguments in calls)
        return
    if workers is not None and (scheduler is not None or workers < 1):
        raise InputError("Give either a number of workers, 1 or more, or a scheduler's address.")
    try:
        import distributed
    except ImportError as error:
        raise InputError("Workers need Dask: pip install distributed") from error
    with ExitStack() as stack:
        address = stack.enter_context(local_cluster(workers, device, scratch)) if workers else scheduler
        try:
            client = stack.enter_context(distributed.Client(address, set_as_default=False, timeout=15))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {address}; check the address. {error}") from error
        on_worker = functools.partial(_call, model.recipe, model.checkpoint.fingerprint.name, device)
        yield functools.partial(_spread, client, on_worker)


def local_cluster(workers: int, device: str | None, scratch: Path) -> "distributed.SpecCluster":
    """Loopback only, no dashboard, and one worker for each GPU where there are any."""
    import distributed

    gpus = torch.cuda.device_count() if device in (None, "auto", "cuda") else 0
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")[:gpus]
    threads = str(max(1, torch.get_num_threads() // min(workers, gpus or workers)))
    environment = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], threads)
    places = [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in visible[:workers]] or [{}] * workers
    shared = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    worker = shared | {"nthreads": 1, "memory_limit": 0, "local_directory": str(scratch), "silence_logs": logging.ERROR}
    specs = {
        n: {"cls": distributed.Nanny, "options": worker | {"env": environment | place}}
        for n, place in enumerate(places)
    }
    scheduler = {"cls": distributed.Scheduler, "options": shared | {"port": 0}}
    return distributed.SpecCluster(specs, scheduler, silence_logs=logging.ERROR)


def _spread(
    client: "distributed.Client",
    on_worker: Callable[..., Any],
    function: Callable[..., Any],
    calls: Iterable[tuple[Any, ...]],
) -> Iterator[Any]:
    """Keep each worker fed, with few enough tasks in flight that the driver's memory stays level."""
    import distributed

    pending, calls = distributed.as_completed(loop=client.loop), iter(calls)
    while True:
        room = max(8, 2 * len(client.nthreads())) - pending.count()
        for arguments in itertools.islice(calls, max(0, room)):
            # Bound in advance, since Dask would search plain arguments for tasks and rebuild named tuples.
            pending.add(client.submit(functools.partial(on_worker, function, *arguments), pure=False, key=None))
        if pending.is_empty():
            return
        try:
            yield next(pending).result()
        except distributed.KilledWorker as error:
            raise Error(
                "Workers keep dying on one shard; give them more memory, then run the command again."
            ) from error


def _call(recipe: Recipe, name: str, device: str | None, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(_worker_model(recipe, name, device), *arguments)


@functools.lru_cache(maxsize=1)
def _worker_model(recipe: Recipe, name: str, device: str | None) -> Model:
    return Model.load(recipe, name, device)
