"""Worker processes with one task each at a time, so that one that dies takes only that task with it.

This module imports nothing heavy: a worker limits its threads before it meets numpy or torch.
"""

import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from nasoseg.devices import gpu_count, is_out_of_memory
from nasoseg.errors import UserError
from nasoseg.process import tune_process
from nasoseg.threads import usable_cores

LONGEST_TASK_S = 3600

_BYTES_A_WORKER = 1.5 * 2**30
_MOST_WORKERS_UNASKED = 8
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS")


@dataclass(frozen=True)
class Lost:
    """`fate` completes "its worker ..."."""

    fate: str

    @property
    def problem(self) -> str:
        return f"its worker {self.fate}; run again, with fewer `jobs` if memory is short."


def default_worker_count(device: str = "cpu") -> int:
    """One a GPU, or else one a core, in at most half of the memory. `device` is one that `choose_device` gave."""
    most = gpu_count(device) or _MOST_WORKERS_UNASKED
    if hasattr(os, "sysconf"):
        most = min(most, int(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2 / _BYTES_A_WORKER))
    return max(1, min(usable_cores(), most))


def in_processes[Task, Answer](
    function: Callable[[Task], Answer],
    tasks: Sequence[Task],
    count: int,
    longest_s: float | None = LONGEST_TASK_S,
    threads: int | None = None,
) -> Generator[tuple[Task, Answer | Lost], None, None]:
    """Each task with its answer, as they finish. A UserError in a worker is raised here. Closing kills the workers.

    Unless `threads` is given, the workers that are needed share out the cores.
    """
    waiting, count = deque(tasks), min(count, len(tasks))
    threads = threads or max(1, usable_cores() // max(count, 1))
    workers: list[Worker] = []
    try:
        while waiting or workers:
            new = [Worker(threads) for _ in range(min(count - len(workers), len(waiting)))]
            workers += new
            for worker in new:
                worker.give(function, waiting.popleft())
            worker = min(workers, key=lambda worker: worker.given_at)
            left_s = longest_s and max(0, worker.given_at + longest_s - time.monotonic())
            if ready := wait([worker.pipe for worker in workers], left_s):
                worker = min((one for one in workers if one.pipe in ready), key=lambda worker: worker.given_at)
            task = worker.task
            if longest_s and not ready:
                answer = Lost(f"was stopped after {longest_s / 60:.0f} minutes")
            else:
                answer = worker.answer()
            if waiting and not isinstance(answer, Lost):
                worker.give(function, waiting.popleft())
            else:
                worker.stop()
                workers.remove(worker)
            yield task, answer
    finally:
        for worker in workers:
            worker.stop()


class Worker:
    def __init__(self, threads: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.pipe, far_end = context.Pipe()
        self.task: Any = None
        self.given_at = 0.0
        self._process = context.Process(target=_serve, args=(far_end, threads), daemon=True)
        # Ctrl-C reaches the whole process group. Workers inherit deafness to it, and the parent stops them.
        is_main = threading.current_thread() is threading.main_thread()
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN) if is_main else None
        try:
            self._process.start()
        finally:
            if handler is not None:
                signal.signal(signal.SIGINT, handler)
        far_end.close()

    def give[Task](self, function: Callable[[Task], object], task: Task) -> None:
        self.task, self.given_at = task, time.monotonic()
        try:
            self.pipe.send((function, task))
        except OSError:
            self._process.kill()  # `answer` reports it

    def answer(self) -> Any:
        try:
            answer = self.pipe.recv()
        except (EOFError, OSError):
            self._process.join(1)
            code = self._process.exitcode or 0
            return Lost(f"was ended by signal {-code}" if code < 0 else f"ended with status {code}")
        if isinstance(answer, UserError):
            raise answer
        return answer

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


def _serve(pipe: Connection, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    for name in _THREAD_LIMITS:
        os.environ.setdefault(name, os.environ.get("OMP_NUM_THREADS", str(threads)))
    tune_process()
    try:
        while True:
            function, task = pipe.recv()
            try:
                pipe.send(function(task))
            except UserError as error:
                pipe.send(error)
    except (EOFError, ConnectionError):
        return


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def unexpected(error: Exception) -> str:
    """Without the exception's own text, which may quote a patient's header."""
    kind = type(error).__name__
    if is_out_of_memory(error):
        return "needs more memory than is free; run again with fewer `jobs`, or with `device` cpu."
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if Path(frame.filename).is_relative_to(Path(__file__).parent.parent)][-1]
    return f"met a fault in nasoseg ({kind} at {Path(ours.filename).name}, line {ours.lineno}); please report it."
