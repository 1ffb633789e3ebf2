"""Running jobs on a Dask cluster whose workers share the file system."""

import socket
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nasoseg import __version__
from nasoseg.batch.processes import Lost
from nasoseg.errors import UsageError, UserError
from nasoseg.process import tune_process

if TYPE_CHECKING:
    from distributed import Client, Future

LONGEST_WITHOUT_WORKERS_S = 1800

_CONNECT_S = 10
_POLL_S = 1


@dataclass(frozen=True)
class Errand[Answer]:
    """`work` holds only absolute paths and answers with a record; `folders` are those that its worker must see."""

    work: Callable[[], Answer]
    folders: tuple[Path, ...]


@contextmanager
def connected(address: str | None, jobs: int | None = None) -> Iterator["Client | None"]:
    if not address:
        yield None
        return
    if jobs:
        raise UsageError("`jobs`", "is for this machine; on a cluster, each worker takes its share.")
    option = f"`scheduler` {address}"
    try:
        from distributed import Client
    except ImportError as error:
        raise UserError(option, "needs Dask; install it with pip install 'nasoseg[cluster]'.") from error
    try:
        client = Client(address, timeout=_CONNECT_S, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        problem = "does not answer; start it with dask scheduler, and give its address as tcp://HOST:8786."
        raise UserError(option, problem) from error
    with client:
        yield client


def on_cluster[Task, Answer](
    client: "Client", errand_of: Callable[[Task], Errand[Answer]], jobs: Sequence[Task]
) -> Generator[tuple[Task, Answer | Lost], None, None]:
    """Each job with its outcome, as they finish. Dask gives the job of a worker that died to another, a few times.

    Only as many are submitted as can run, so that a job that kills its worker is not blamed on those queued behind it.
    """
    option = f"`scheduler` {client.scheduler.address}"
    waiting, staffed_at = deque(jobs), time.monotonic()
    running: dict[Future, Task] = {}
    news = threading.Event()
    while waiting or running:
        try:
            if threads := sum(client.nthreads().values()):
                staffed_at = time.monotonic()
            elif time.monotonic() - staffed_at > LONGEST_WITHOUT_WORKERS_S:
                raise UserError(option, "has no workers; start some with dask worker, and run again to go on.")
            while waiting and len(running) < max(threads, 1):
                job = waiting.popleft()
                task = partial(_run_remotely, errand_of(job), __version__)
                future = client.submit(task, key=f"nasoseg-{uuid.uuid4().hex}")
                future.add_done_callback(lambda _: news.set())
                running[future] = job
            news.wait(_POLL_S)
            news.clear()
            finished = [(future, answer) for future in running if future.done() and (answer := _answer(future))]
        except Exception as error:  # a closed client raises many kinds
            if client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            raise UserError(option, "was lost; start it again, and run again to go on.") from error
        for future, answer in finished:
            yield running.pop(future), answer


def _answer(future: "Future") -> Any:
    """None if its worker has died since, and it is being done again."""
    from distributed import KilledWorker

    with suppress(TimeoutError):
        if future.status != "error":
            return future.result(_POLL_S)
        error = future.exception(_POLL_S)
        if isinstance(error, KilledWorker):
            return Lost("died each time it was tried")
        if isinstance(error, UserError):
            raise error
        if error:
            raise UserError("A worker", f"cannot run nasoseg ({type(error).__name__}); install {__version__} on each.")
    return None


def _run_remotely[Answer](errand: Errand[Answer], version: str) -> Answer:
    worker = f"The worker on {socket.gethostname()}"
    if version != __version__:
        raise UserError(worker, f"has nasoseg {__version__}; install {version} there too.")
    for folder in errand.folders:
        if not folder.exists():
            raise UserError(worker, f"does not see {folder}; put inputs, model and output on a shared file system.")
    tune_process(reads_scans=False)
    return errand.work()
