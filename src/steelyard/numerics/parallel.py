"""Running numbered tasks here, on the local cores, on any executor or on a Dask cluster.

A task depends only on its number and on one shared object, so the results are the same wherever it runs.
"""

import os
import pickle
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache, partial
from typing import Any, TypeVar
lazy from multiprocessing.resource_tracker import ensure_running

lazy import cloudpickle
lazy import distributed
lazy from loky import ProcessPoolExecutor
lazy from threadpoolctl import ThreadpoolController

from steelyard.errors import SteelyardError

Result = TypeVar("Result")
Progress = Callable[[int, int], None]
Pool = tuple[Callable, Callable, int]
"""A way to submit a block of tasks, a way to wait for blocks, and a fitting number of blocks."""

_WORTH_A_POOL = 4.0  # seconds of serial work, against about one to start the processes
_TRIAL = 0.25  # seconds for which tasks run here first, to time them
_ATTEMPTS = 3
_LOST = "Worker processes died before the job was done, perhaps for lack of memory. Use fewer `workers`."
_lock, _limits = threading.Lock(), list[Any]()
_tasks: dict[str, Callable[[int], Any]] = {}  # in a worker: what has been sent to it


def run[Result](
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

        blocks = _in_blocks(task, range(len(results), count), executor, cores, report)
    return results + blocks


def _in_blocks(
    task: Callable[[int], Any], indices: range, executor: Any, cores: int, report: Progress
) -> list[Any]:
    """A local pool that loses a worker is started again, for the tasks that have no result yet."""
    results: dict[int, Any] = {}
    for _ in range(_ATTEMPTS if executor is None else 1):
        left = [index for index in indices if index not in results]
        with (
            suppress(BrokenExecutor),
            _pool(task, executor, min(cores, len(left))) as (submit, completed, blocks),
        ):
            size, futures = -(-len(left) // blocks), {}
            try:
                for start in range(0, len(left), size):
                    block = left[start : start + size]
                    futures[submit(block)] = block
                for future in completed(futures):
                    results.update(zip(futures[future], future.result()))
                    report(indices.start + len(results), indices.stop)
            finally:
                if executor is not None:  # a local pool is ended whole
                    for future in futures:
                        future.cancel()
            return [results[index] for index in indices]
    raise SteelyardError(_LOST)


def _pool(task: Callable[[int], Any], executor: Any, cores: int) -> AbstractContextManager[Pool]:
    if isinstance(executor, ThreadPoolExecutor):
        return nullcontext((lambda block: executor.submit(_each, task, block), as_completed, 25 * cores))
    if executor is not None and not hasattr(executor, "submit"):
        raise SteelyardError(
            f"`executor` must be a concurrent.futures.Executor or a Dask client, not {type(executor).__name__}."
        )
    name, payload = uuid.uuid4().hex, cloudpickle.dumps(task)
    if executor is None:
        return _local(name, payload, cores)
    if hasattr(executor, "register_plugin"):
        return _dask(name, payload, executor)
    # Nothing can be left with the workers of an unknown executor, so the blocks are few.
    return nullcontext((partial(executor.submit, _run_payload, payload), as_completed, 8 * cores))


@contextmanager
def _local(name: str, payload: bytes, cores: int) -> Iterator[Pool]:
    if os.name == "posix":
        ensure_running()  # now, because starting it later would let Ctrl-C through to a new worker
    pool = ProcessPoolExecutor(cores, initializer=_start_worker, initargs=(name, payload))

    def submit(block: list[int]) -> Any:
        with _interrupts_held():
            return pool.submit(_run_block, name, block)

    try:
        yield submit, as_completed, 25 * cores
    finally:
        pool.shutdown(wait=True, kill_workers=True)


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A process started in this block is deaf to Ctrl-C even before its first line runs."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _dask(name: str, payload: bytes, client: Any) -> Iterator[Pool]:
    class Delivery(distributed.WorkerPlugin):
        """Reaches every worker once, also one that joins or restarts later."""

        def setup(self, worker: Any) -> None:
            _receive(name, payload)

        def teardown(self, worker: Any) -> None:
            _forget(name)

    try:
        client.register_plugin(Delivery(), name=name)
        threads = max(sum(client.nthreads().values()), 1)
        yield (
            partial(client.submit, _run_block, name, pure=False),
            partial(distributed.as_completed, loop=client.loop),
            25 * threads,
        )
    except distributed.KilledWorker as error:
        raise SteelyardError(_LOST) from error
    except (CancelledError, distributed.comm.CommClosedError) as error:
        raise SteelyardError(
            f"The Dask cluster dropped the job ({error}). Check that it is still up."
        ) from error
    except ImportError as error:
        raise SteelyardError(
            f"A Dask worker cannot run the job ({error}). Install steelyard there."
        ) from error
    finally:
        if client.status == "running":
            with suppress(OSError, ValueError):  # a worker has gone, or the plugin never arrived
                client.unregister_worker_plugin(name)


def _start_worker(name: str, payload: bytes) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops the workers
    _receive(name, payload)


def _receive(name: str, payload: bytes) -> None:
    _tasks[name] = pickle.loads(payload)


def _forget(name: str) -> None:
    _tasks.pop(name, None)


def _run_block(name: str, block: list[int]) -> list[Any]:
    return _each(_tasks[name], block)


def _run_payload(payload: bytes, block: list[int]) -> list[Any]:
    return _each(pickle.loads(payload), block)


def _each(task: Callable[[int], Any], block: list[int]) -> list[Any]:
    with _one_thread():
        return [task(index) for index in block]


@contextmanager
def _one_thread() -> Iterator[None]:
    """Threads in BLAS would compete with the other workers, and would change the rounding.

    The limit is one for the whole process, so it is lifted only when the last thread leaves.
    """
    with _lock:
        _limits.append(_controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            _limits.pop().restore_original_limits()


@cache
def _controller(with_scipy: bool) -> Any:
    """A controller knows only the libraries loaded before it, and SciPy brings a BLAS of its own."""
    return ThreadpoolController()
