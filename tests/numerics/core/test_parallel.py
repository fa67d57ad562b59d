import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import InterpreterPoolExecutor, ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest

import steelyard as sy
from steelyard.cli import main
from steelyard.errors import SteelyardError
from steelyard.numerics.core import parallel

COUNT = 60


def task_in(folder, fatal=None, always=False):
    """A task whose data log each arrival in a process. At the index `fatal` it kills its own worker."""
    parent = os.getpid()

    def arrive(values):
        with open(folder / "arrivals", "a") as log:
            print(os.getpid(), file=log)
        return values

    class Data:
        def __reduce__(self):
            return arrive, (np.arange(1000.0),)

    data = Data()

    def task(index):
        if index == fatal and os.getpid() != parent and (always or not (folder / "killed").exists()):
            (folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        values = data if isinstance(data, np.ndarray) else np.arange(1000.0)
        return float(np.random.default_rng(index).random(1000) @ values)

    return task


def arrivals(folder):
    return [pid for pid in (folder / "arrivals").read_text().split() if pid != str(os.getpid())]


@pytest.fixture
def serial(tmp_path):
    return parallel.run(task_in(tmp_path), COUNT, workers=1)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            host="127.0.0.1", processes=True, dashboard_address=None, n_workers=2, threads_per_worker=1
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_local_processes_get_the_data_once(tmp_path, serial):
    seen = []
    assert parallel.run(task_in(tmp_path), COUNT, workers=2, progress=lambda *at: seen.append(at)) == serial
    assert 1 <= len(set(arrivals(tmp_path))) == len(arrivals(tmp_path)) <= 2
    assert seen == sorted(seen)
    assert seen[-1] == (COUNT, COUNT)


def test_a_local_worker_is_killed(tmp_path, serial):
    assert parallel.run(task_in(tmp_path, fatal=30), COUNT, workers=2) == serial
    assert (tmp_path / "killed").exists()


def test_a_task_that_always_kills_its_worker_is_an_error(tmp_path):
    with pytest.raises(SteelyardError, match="Worker processes died"):
        parallel.run(task_in(tmp_path, fatal=0, always=True), 1, workers=2)


def test_a_long_job_moves_to_the_cores_by_itself(monkeypatch):
    monkeypatch.setattr(parallel, "_TRIAL", 0)
    monkeypatch.setattr(parallel, "_WORTH_A_POOL", 0)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)
    indices, pids = zip(*parallel.run(lambda index: (index, os.getpid()), 20))
    assert indices == tuple(range(20))
    assert pids[0] == os.getpid() != pids[-1]


def test_standard_executors(tmp_path, serial):
    with ThreadPoolExecutor(2) as threads:
        assert parallel.run(task_in(tmp_path), COUNT, executor=threads) == serial
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        assert parallel.run(task_in(tmp_path), COUNT, executor=processes) == serial
        with pytest.raises(SteelyardError, match="Worker processes died"):
            parallel.run(task_in(tmp_path, fatal=30), COUNT, executor=processes)


def test_what_cannot_run_the_job_is_named():
    with InterpreterPoolExecutor(1) as interpreters, pytest.raises(SteelyardError, match="subinterpreter"):
        parallel.run(abs, 4, executor=interpreters)
    with pytest.raises(SteelyardError, match="or a Dask client, not int"):
        parallel.run(abs, 4, executor=2)


def test_a_task_that_cannot_be_pickled_runs_only_on_threads():
    lock = threading.Lock()

    def task(index):
        with lock:
            return index

    with ThreadPoolExecutor(2) as threads:
        assert parallel.run(task, 3, executor=threads) == [0, 1, 2]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as processes:
        for place in ({"workers": 2}, {"executor": processes}):
            with pytest.raises(SteelyardError, match=r"cannot be sent .*lock"):
                parallel.run(task, 3, **place)


def test_an_error_in_a_task_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        parallel.run(lambda index: 1 / (index - 3), 8, workers=2)


def test_ctrl_c_ends_busy_workers(tmp_path):
    code = """
import os, signal, time
from steelyard.numerics.core import parallel
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts a background job with Ctrl-C ignored
try:
    parallel.run(lambda index: (os.write(1, b"%d\\n" % os.getpid()), time.sleep(600)), 9, workers=2)
except KeyboardInterrupt:
    print("stopped")
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen([sys.executable, "-c", code], text=True, start_new_session=True, **pipes)
    try:
        worker = int(process.stdout.readline())
        os.killpg(process.pid, signal.SIGINT)
        out, err = process.communicate(timeout=60)
    finally:
        process.kill()
    assert (out.split()[-1], err) == ("stopped", "")
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


def test_dask_workers_get_the_data_once_and_then_forget_it(client, tmp_path, serial):
    assert parallel.run(task_in(tmp_path), COUNT, executor=client) == serial
    assert len(set(arrivals(tmp_path))) == len(arrivals(tmp_path)) == 2
    assert not any(client.run(lambda: len(parallel._delivered)).values())


def test_the_executor_of_a_dask_client(client, tmp_path, serial):
    assert parallel.run(task_in(tmp_path), COUNT, executor=client.get_executor()) == serial


def test_ctrl_c_leaves_the_cluster_usable(client, tmp_path, serial):
    def interrupt(done, total):
        raise KeyboardInterrupt

    def slow(index):
        time.sleep(0.05)
        (tmp_path / f"ran {index}").touch()

    with pytest.raises(KeyboardInterrupt):
        parallel.run(slow, 100, executor=client, progress=interrupt)
    assert parallel.run(task_in(tmp_path), COUNT, executor=client) == serial
    assert len(list(tmp_path.glob("ran *"))) < 100


def test_the_command_and_the_library_on_a_cluster(client, tmp_path, capsys):
    x = np.random.default_rng(0).lognormal(size=200)
    frame = pl.DataFrame({"x": x, "y": x**2})
    frame.write_csv(path := tmp_path / "units.csv")
    for line in (
        f"simulate {path} --n 40 --response 0.7 --totals x --total y --samples 8",
        f"estimate {path} --mean y --variance bootstrap --replicate-count 8",
    ):
        printed = []
        for place in ("--workers 1", f"--scheduler {client.scheduler.address}"):
            assert main(f"{line} {place} --format csv".split()) == 0
            printed.append(capsys.readouterr().out)
        assert printed[0] == printed[1]
    fit = sy.Sample(frame).calibrate(sy.Targets(size=900, totals={"x": 1500}))
    here, there = (sy.Replication("bootstrap", count=8, executor=place) for place in (None, client))
    assert fit.total("y", variance=here).se == fit.total("y", variance=there).se


def test_a_dask_worker_is_killed(client, tmp_path, serial):
    assert parallel.run(task_in(tmp_path, fatal=30), COUNT, executor=client) == serial
    assert (tmp_path / "killed").exists()
