"""Running numbered tasks here, or in blocks on a `concurrent.futures.Executor`.

The executor is loky's for the local cores, Dask's for a cluster, or the user's own. A task depends only on its
number and on one shared object, so the results are the same wherever it runs.
"""

import os
import pickle
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future, as_completed
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from math import ceil
from typing import Any
lazy from concurrent.futures import InterpreterPoolExecutor
lazy from multiprocessing.resource_tracker import ensure_running

lazy import cloudpickle
lazy import distributed
lazy from loky import ProcessPoolExecutor
lazy from threadpoolctl import ThreadpoolController

from steelyard.errors import SteelyardError

type Task = Callable[[int], Any]
type Progress = Callable[[int, int], None]

_WORTH_A_POOL = 4.0  # seconds of serial work, against about one to start the processes
_TRIAL = 0.25  # seconds for which tasks run here first, to time them
_ATTEMPTS = 3  # local pools that may lose a worker before the job itself is blamed
_BLOCKS_A_WORKER = 25  # enough for an even load and a smooth progress bar
_LADEN_BLOCKS_A_WORKER = 8  # fewer, where every block carries the data
_LOST = "Worker processes died before the job was done, perhaps for lack of memory. Use fewer `workers`."

_blas_lock, _blas_limits = threading.Lock(), list[Any]()
_delivered: dict[str, Task] = {}  # in a worker: the tasks that it has been sent, by name


@dataclass(frozen=True)
class _Pool:
    """An executor, the task in the form that is submitted to it, and a fitting number of blocks."""

    executor: Executor
    task: Task
    blocks: int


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
    results: dict[int, Result] = {}
    cores = workers or os.process_cpu_count() or 1

    def record(done: dict[int, Result]) -> None:
        results.update(done)
        if progress:
            progress(len(results), count)

    with _one_blas_thread():
        if executor is None and (workers is None or cores == 1):
            _run_here(task, count, record, until_a_pool_pays=cores > 1)
        # A local pool that loses a worker is started again, for the tasks that have no result yet.
        for _ in range(_ATTEMPTS if executor is None else 1):
            if left := [index for index in range(count) if index not in results]:
                with suppress(BrokenExecutor), _pool(task, executor, min(cores, len(left))) as pool:
                    _run_on(pool, left, record, cancel=executor is not None)
    if len(results) < count:
        raise SteelyardError(_LOST)
    return [results[index] for index in range(count)]


def _run_here(task: Task, count: int, record: Callable[[dict], None], *, until_a_pool_pays: bool) -> None:
    began = None  # the first task pays for imports and caches, so it is not timed
    for index in range(count):
        record({index: task(index)})
        began = began or time.perf_counter()
        spent, left = time.perf_counter() - began, count - index - 1
        if until_a_pool_pays and index and spent > _TRIAL and left * spent / index > _WORTH_A_POOL:
            return


def _run_on(pool: _Pool, indices: list[int], record: Callable[[dict], None], *, cancel: bool) -> None:
    """`cancel` withdraws the waiting blocks after an error or Ctrl-C, for an executor that outlives the job."""
    size = ceil(len(indices) / pool.blocks)
    futures: list[Future] = []
    try:
        for start in range(0, len(indices), size):
            futures.append(pool.executor.submit(_run_block, pool.task, indices[start : start + size]))
        for future in as_completed(futures):
            record(future.result())
    finally:
        if cancel:
            for future in futures:
                future.cancel()


def _run_block(task: Task, indices: list[int]) -> dict[int, Any]:
    with _one_blas_thread():
        return {index: task(index) for index in indices}


def _pool(task: Task, executor: Any, cores: int) -> AbstractContextManager[_Pool]:
    if executor is None:
        return _local_pool(_Portable(task), cores)
    if hasattr(executor, "get_executor"):
        return _dask_pool(_Portable(task), executor)
    if not hasattr(executor, "submit"):
        raise SteelyardError(
            t"`executor` must be a concurrent.futures.Executor or a Dask client, not {type(executor).__name__}."
        )
    if isinstance(executor, InterpreterPoolExecutor):
        raise SteelyardError(
            "`executor` cannot be an InterpreterPoolExecutor, because NumPy does not load in a subinterpreter. "
            "Give `workers`, or a ProcessPoolExecutor."
        )
    return nullcontext(_Pool(executor, _Portable(task), _LADEN_BLOCKS_A_WORKER * cores))


@dataclass(frozen=True)
class _Portable:
    """A task that plain pickle can send, though it holds lambdas. Threads call it without pickling it."""

    task: Task

    def __call__(self, index: int) -> Any:
        return self.task(index)

    def __reduce__(self) -> tuple:
        return pickle.loads, (self.pickled,)

    @cached_property
    def pickled(self) -> bytes:
        try:
            return cloudpickle.dumps(self.task)
        except (pickle.PicklingError, TypeError) as error:
            raise SteelyardError(
                t"The job cannot be sent to other processes ({error}). Keep that object out of your functions, "
                t"or give `workers=1`."
            ) from error


# An executor sends a call's arguments anew with every call, which made a short job on 40 MB of data five times
# slower. So local and Dask workers are handed the task once, and their blocks carry only its name.


def _deliver(name: str, pickled: bytes) -> None:
    _delivered[name] = pickle.loads(pickled)


def _withdraw(name: str) -> None:
    _delivered.pop(name, None)


def _call_delivered(name: str, index: int) -> Any:
    return _delivered[name](index)


@contextmanager
def _local_pool(task: _Portable, cores: int) -> Iterator[_Pool]:
    name = uuid.uuid4().hex
    executor = ProcessPoolExecutor(cores, initializer=_start_worker, initargs=(name, task.pickled))
    try:
        with _interrupts_held():
            executor.submit(int)  # the first call starts all the workers
        yield _Pool(executor, partial(_call_delivered, name), _BLOCKS_A_WORKER * cores)
    finally:
        executor.shutdown(wait=True, kill_workers=True)


def _start_worker(name: str, pickled: bytes) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which then stops the workers
    _deliver(name, pickled)


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A process started in this block is deaf to Ctrl-C even before its first line runs.

    With loky alone, Ctrl-C while the workers are importing prints tracebacks, and can leave a worker running.
    Here it is raised once they have all started, so that they can all be stopped.
    """
    if os.name != "posix":
        yield
        return
    ensure_running()  # the resource tracker, whose start would lift the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    # The mask covers only this thread. Another can still take the signal, whose handler runs in the main one.
    held: list[int] = []
    in_main = threading.current_thread() is threading.main_thread()
    handler = signal.signal(signal.SIGINT, lambda number, _: held.append(number)) if in_main else None
    try:
        yield
    finally:
        if handler is not None:
            signal.signal(signal.SIGINT, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
        if held:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def _dask_pool(task: _Portable, client: Any) -> Iterator[_Pool]:
    name, pickled = uuid.uuid4().hex, task.pickled

    class Delivery(distributed.WorkerPlugin):
        """Reaches every worker once, also one that joins or restarts later, which scattered data would not."""

        def setup(self, worker: Any) -> None:
            _deliver(name, pickled)

        def teardown(self, worker: Any) -> None:
            _withdraw(name)

    try:
        client.register_plugin(Delivery(), name=name)
        threads = max(sum(client.nthreads().values()), 1)
        yield _Pool(
            client.get_executor(pure=False), partial(_call_delivered, name), _BLOCKS_A_WORKER * threads
        )
    except distributed.KilledWorker as error:
        raise SteelyardError(_LOST) from error
    except (CancelledError, distributed.comm.CommClosedError) as error:
        raise SteelyardError("The Dask cluster dropped the job. Check that it is still up.") from error
    except ImportError as error:
        raise SteelyardError(
            t"A Dask worker cannot run the job ({error}). Install steelyard there."
        ) from error
    finally:
        if client.status == "running":
            with suppress(OSError, ValueError):  # a worker has gone, or the plugin never arrived
                client.unregister_worker_plugin(name)


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Threads in BLAS would compete with the other workers, and would change the rounding.

    The limit is one for the whole process, so it is lifted only when the last thread leaves.
    """
    with _blas_lock:
        _blas_limits.append(_controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _blas_lock:
            _blas_limits.pop().restore_original_limits()


@cache
def _controller(with_scipy: bool) -> Any:
    """A controller knows only the libraries loaded before it, and SciPy brings a BLAS of its own."""
    return ThreadpoolController()
