"""A background thread that does not hold up the process's exit."""

import weakref
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")
Jobs = SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None]

WORKERS: "weakref.WeakSet[Worker]" = weakref.WeakSet()


class Worker:
    """Runs jobs first in, first out. Python would wait for an executor's jobs, and so for a stalled peer."""

    def __init__(self, name: str) -> None:
        self._jobs = Jobs()
        Thread(target=serve, args=(self._jobs,), name=name, daemon=True).start()
        weakref.finalize(self, self._jobs.put, None).atexit = False
        WORKERS.add(self)

    def submit(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((job, future))
        return future


def serve(jobs: Jobs) -> None:
    while entry := jobs.get():
        try:
            entry[1].set_result(entry[0]())
        except Exception as error:
            entry[1].set_exception(error)
        # Or the job would keep the worker alive while this waits for the next.
        del entry
