"""Running numbered tasks here, on the local cores, on any executor or on a Dask cluster.

A task depends only on its number and on one shared object, so the results are the same wherever it runs.
"""

import os
import pickle
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import as_completed
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

Result = TypeVar("Result")
Progress = Callable[[int, int], None]

_WORTH_A_POOL = 4.0  # seconds of serial work, against about one to start the processes
_TRIAL = 0.25  # seconds for which tasks run here first, to time them
_tasks: dict[str, Callable[[int], Any]] = {}  # in a worker: what has been sent to it


def run(
    task: Callable[[int], Result],
    count: int,
    *,
    workers: int | None = None,
    executor: Any = None,
    progress: Progress | None = None,
) -> list[Result]:
    """[task(0), ..., task(count - 1)].

    `executor` is a `concurrent.futures.Executor` or a Dask client. Without one, `workers` processes are used.
    Without that either, the local cores are used if the first tasks show that it pays.
    """
    results: list[Any] = []
    report = progress or (lambda done, total: None)
    cores = workers or (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    with _one_thread():
        began = None  # the first task pays for imports and caches, so it is not timed
        while len(results) < count and executor is None and (workers is None or cores == 1):
            results.append(task(len(results)))
            report(len(results), count)
            began = began or time.perf_counter()
            spent = time.perf_counter() - began
            if (
                cores > 1
                and spent > _TRIAL
                and spent * (count - len(results)) > _WORTH_A_POOL * (len(results) - 1)
            ):
                break
        if len(results) == count:
            return results

        done, slots = len(results), {}
        with _pool(task, executor, cores) as (submit, completed, blocks):
            size = -(-(count - done) // blocks)
            futures = {
                submit(range(start, min(start + size, count))): start for start in range(done, count, size)
            }
            try:
                for future in completed(futures):
                    slots[futures[future]] = block = future.result()
                    report(done := done + len(block), count)
            finally:
                for future in futures:
                    future.cancel()
    return results + [result for start in sorted(slots) for result in slots[start]]


@contextmanager
def _pool(task: Callable[[int], Any], executor: Any, cores: int) -> Iterator[tuple[Callable, Callable, int]]:
    """A way to submit a block of tasks, a way to wait for blocks, and a fitting number of blocks."""
    import cloudpickle

    name, payload = uuid.uuid4().hex, cloudpickle.dumps(task)
    if executor is None:
        from loky import ProcessPoolExecutor

        pool = ProcessPoolExecutor(cores, initializer=_start_worker, initargs=(name, payload))
        try:
            yield (lambda block: pool.submit(_run_block, name, block)), as_completed, 25 * cores
        finally:
            pool.shutdown(wait=True, kill_workers=True)
    elif hasattr(executor, "register_plugin"):
        import distributed

        class Delivery(distributed.WorkerPlugin):
            """Reaches every worker once, also one that joins or restarts later."""

            def setup(self, worker: Any) -> None:
                _receive(name, payload)

            def teardown(self, worker: Any) -> None:
                _forget(name)

        executor.register_plugin(Delivery(), name=name)
        try:
            threads = max(sum(executor.nthreads().values()), 1)
            yield (
                (lambda block: executor.submit(_run_block, name, block)),
                distributed.as_completed,
                25 * threads,
            )
        finally:
            executor.unregister_worker_plugin(name)
    else:
        # Nothing can be left with the workers of an unknown executor, so the blocks are few.
        yield (lambda block: executor.submit(_run_payload, payload, block)), as_completed, 8 * cores


def _start_worker(name: str, payload: bytes) -> None:
    import signal

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops the workers
    _receive(name, payload)


def _receive(name: str, payload: bytes) -> None:
    _tasks[name] = pickle.loads(payload)


def _forget(name: str) -> None:
    _tasks.pop(name, None)


def _run_block(name: str, block: range) -> list[Any]:
    return _each(_tasks[name], block)


def _run_payload(payload: bytes, block: range) -> list[Any]:
    return _each(pickle.loads(payload), block)


def _each(task: Callable[[int], Any], block: range) -> list[Any]:
    with _one_thread():
        return [task(index) for index in block]


def _one_thread() -> Any:
    """Threads in BLAS would compete with the other workers, and would change the rounding."""
    return _controller().limit(limits=1, user_api="blas")


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
