"""Whole processes, start-up included: cold, with no compiled programs kept, and warm."""

import json
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import rfijax
from bench import scenes
from bench.files import ms
from bench.files.every import WRITERS
from bench.process import RFIJAX, measured
from rfijax.methods import methods

Row = dict[str, Any]

SIZE = 2**25  # bytes in each format's file
LARGE_MS = 32, 256, 512  # antennas, times and channels: 2 GB

_TWICE = """
import sys, timeit, numpy, rfijax
{}
print(timeit.repeat(lambda: {}, number=1, repeat=2))
"""
_FILE_API = _TWICE.format("import rfijax.runtime; rfijax.runtime.start()", "rfijax.flag_file(sys.argv[1], redo=True)")
_ARRAY_API = _TWICE.format("data = numpy.load(sys.argv[1])", "rfijax.flag(data, method=sys.argv[2])")


def run(repeats: int, wanted: Callable[[str], bool] = lambda label: True) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if wanted(label := "rfijax --help"):
            yield _cold_and_warm(label, ["--help"], folder)
        if wanted(label := "2 GB Measurement Set"):
            yield _large_ms(label, folder, repeats)
        if wanted(label := "a Bleien file") and (bleien := os.environ.get("BLEIEN_FILE")):
            yield _file(label, Path(shutil.copy(bleien, folder)), folder)
        for label in filter(wanted, WRITERS):
            with tempfile.TemporaryDirectory() as own:
                yield _file(label, WRITERS[label](Path(own), SIZE), folder)
        for method in methods.NAMES:
            if wanted(label := f"16 x 1024 x 1024, {method}"):
                np.save(array := folder / "array.npy", scenes.waterfalls(0, 16, 1024, 1024))
                row = _cold_and_warm(label, ["flag", array, f"--method={method}"], folder)
                yield row | _api(_ARRAY_API, [array, method], folder)
        if wanted(label := "training LeNet for 2,000 steps"):
            training = ["train", "--config=lenet", "--config.num_steps=2000"]
            yield _cold_and_warm(label, training, folder, new_workdir=True)


def _file(label: str, path: Path, folder: Path) -> Row:
    return _cold_and_warm(label, ["flag", path, "--redo"], folder) | _api(_FILE_API, [path], folder)


def _cold_and_warm(label: str, words: Sequence[object], folder: Path, *, new_workdir: bool = False) -> Row:
    shutil.rmtree(folder / "cache", ignore_errors=True)
    cold, warm = (
        measured([*RFIJAX, *words, *([f"--workdir={folder / name}"] if new_workdir else [])], folder / "cache")
        for name in ("cold", "warm")
    )
    return {"path": label, "cold": cold.seconds, "warm": warm.seconds, "peak_mb": max(cold.peak_mb, warm.peak_mb)}


def _api(program: str, arguments: Sequence[object], folder: Path) -> Row:
    done = measured([sys.executable, "-c", program, *arguments], folder / "cache")
    first, second = json.loads(done.output)
    return {"first_call": first, "second_call": second, "api_peak_mb": done.peak_mb}


def _large_ms(label: str, folder: Path, repeats: int) -> Row:
    """Each run starts from the same flags, with nothing left to write back to the disk."""
    path = ms.write(folder / "large.ms", *LARGE_MS)
    commands = {"rfijax": [*RFIJAX, "flag", path]} | (
        {"peer": ["aoflagger", path]} if shutil.which("aoflagger") else {}
    )
    runs: dict[str, list[Any]] = {name: [] for name in commands}
    for name in ["rfijax", *list(commands) * repeats]:
        os.sync()
        runs[name].append(measured(commands[name], folder / "cache"))
        rfijax.restore(path, "before_rfijax_1")
    shutil.rmtree(path)
    cold = runs["rfijax"].pop(0)
    seconds = {name: statistics.median(one.seconds for one in done) for name, done in runs.items()}
    row = {"path": label, "cold": cold.seconds, "warm": seconds["rfijax"], "peak_mb": cold.peak_mb}
    if "peer" in runs:
        row |= {"peer": "aoflagger", "peer_seconds": seconds["peer"], "peer_peak_mb": runs["peer"][0].peak_mb}
        row |= {"ratio": seconds["peer"] / seconds["rfijax"]}
    return row
