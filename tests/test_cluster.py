"""A real scheduler and real worker processes, on 127.0.0.1."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rfijax
from bench.files import ms
from rfijax.cli.main import main
from rfijax.formats.casa import flagversions, tables
from rfijax.pipeline import cluster

distributed = pytest.importorskip("distributed")

# Holds the first worker that writes flags still, so that it is certain to be killed in the middle of a file.
PAUSE = """
import os, time
from rfijax.pipeline import counts
def paused(*arguments, add=counts.Counts.add):
    add(*arguments)
    try:
        os.symlink(str(os.getpid()), {marker!r})
    except FileExistsError:
        return
    time.sleep(600)
counts.Counts.add = paused
"""


def flags_of(path):
    with tables.open_table(path) as table:
        return table.getcol("FLAG")


@pytest.fixture
def address(tmp_path):
    (tmp_path / "pause.py").write_text(PAUSE.format(marker=str(tmp_path / "victim")))
    options = {"host": "127.0.0.1", "protocol": "tcp", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, **options) as local:
        worker = [sys.executable, "-m", "distributed.cli.dask_worker", local.scheduler_address, "--host=127.0.0.1"]
        worker += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        worker += [f"--preload={tmp_path}/pause.py", f"--local-directory={tmp_path}"]
        workers = [subprocess.Popen(worker, cwd="/", stderr=subprocess.DEVNULL) for _ in range(2)]
        yield local.scheduler_address
        for process in workers:
            process.kill()
            process.wait()


def test_files_are_spread_and_a_killed_worker_loses_nothing(tmp_path, address, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ms.write(tmp_path / "alone.ms", 3, 32, 32)
    original, names = flags_of(tmp_path / "alone.ms"), [f"{i}.ms" for i in range(3)]
    for name in names:
        shutil.copytree("alone.ms", name)
    rfijax.flag_file("alone.ms", method="sigma_clip")
    (tmp_path / "bad.ms").write_text("not an observation")

    def kill_the_paused_worker():
        deadline = time.monotonic() + 60
        while not (tmp_path / "victim").is_symlink() and time.monotonic() < deadline:
            time.sleep(0.05)
        os.kill(int((tmp_path / "victim").readlink().name), signal.SIGKILL)

    with ThreadPoolExecutor(1) as pool:
        killing = pool.submit(kill_the_paused_worker)
        status = main(["flag", *names, "bad.ms", "--method=sigma_clip", "--json", f"--scheduler={address}"])
        killing.result()
    out, err = capsys.readouterr()
    assert status == 1 and "bad.ms: unknown format" in err
    assert sorted(json.loads(line)["file"] for line in out.splitlines()) == [str(tmp_path / name) for name in names]
    for name in names:
        np.testing.assert_array_equal(flags_of(tmp_path / name), flags_of(tmp_path / "alone.ms"))
        assert flags_of(tmp_path / name).sum() > original.sum()
        rfijax.restore(name)
        np.testing.assert_array_equal(flags_of(tmp_path / name), original)


@pytest.mark.parametrize("unfinished", [False, True])
def test_a_task_that_is_repeated_after_it_finished_does_not_flag_twice(tmp_path, monkeypatch, unfinished):
    class Worker:
        memory_manager = state = property(lambda self: self)
        memory_limit, nthreads = 4 * 10**9, 1

    monkeypatch.setattr(distributed, "get_worker", Worker)
    monkeypatch.setattr(cluster.runtime, "start", lambda platform: None)
    ms.write(tmp_path / "a.ms", 3, 32, 32)
    if unfinished:
        rfijax.flag_file(tmp_path / "a.ms", method="sigma_clip")
        (tmp_path / "a.ms.flagversions/RFIJAX_RUNS").rename(tmp_path / "a.ms.flagversions/RFIJAX_UNFINISHED")
    runs = cluster._runs(tmp_path / "a.ms")
    first, second = (cluster._flag(tmp_path / "a.ms", runs, "sigma_clip", None, {}) for _ in range(2))
    assert (second.flagged_before, second.flagged_after) == (first.flagged_before, first.flagged_after)
    assert first.flagged_after > first.flagged_before and flagversions.list_versions(tmp_path / "a.ms")


def test_a_scheduler_that_does_not_answer_gets_one_line(monkeypatch, capsys):
    monkeypatch.setattr(cluster, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert main(["flag", "a.ms", f"--scheduler=tcp://127.0.0.1:{unused.getsockname()[1]}"]) == 1
    assert capsys.readouterr().err.startswith("rfijax: cannot reach a Dask scheduler")
