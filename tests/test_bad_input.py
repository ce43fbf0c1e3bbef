"""Bad input gives the right answer, or one line with the cause."""

import errno
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import h5py
import jax
import numpy as np
import pytest

import rfijax
from rfijax import resources, runtime
from rfijax.cli.main import COMMANDS, main
from rfijax.methods import methods
from rfijax.pipeline import budget
from rfijax.pipeline.overlap import overlapping
from rfijax.report import figures
from rfijax.report.curves import plot_curves
from tests.formats.samples import SPIKE

DATA = np.random.default_rng(0).normal(size=(40, 30))
DATA[7, 9] = SPIKE
FREQS = np.linspace(1.41e9, 1.43e9, 30)
FLAG = ["flag", "--method=sigma_clip"]
LONG = "n" * 300


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runtime, "start", lambda platform: None)  # it would change JAX's settings for later tests
    np.save("a.npy", DATA)
    Path("empty").touch()
    Path("mine.png").write_text("mine")
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:500])
    Path("folder").mkdir()
    Path("loop").symlink_to("loop")
    os.mkfifo("pipe")


def flag(data=DATA, **options):
    return rfijax.flag(data, **{"method": "sigma_clip", **options})


def refusal(capsys, *argv):
    """The exit status and the only line, of a command that must write nothing."""
    before = sorted(Path().rglob("*"))
    status, (out, err) = main(argv), capsys.readouterr()
    (line,) = err.splitlines()
    assert not out and line.startswith("rfijax: ")
    assert sorted(Path().rglob("*")) == before and Path("mine.png").read_text() == "mine"
    return status, line


@pytest.mark.parametrize("command", [FLAG, ["apply"], ["report"], ["restore"]])
@pytest.mark.parametrize(
    "name", ["absent", "empty", "cut.npy", "folder", "loop", "pipe", os.devnull, "a\nb\udcff", LONG]
)
def test_what_is_no_observation_gets_one_line(capsys, command, name):
    status, line = refusal(capsys, *command, name)
    assert status == 1 and ascii(name)[1:-1] in line


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        *((f"flag a.npy --{name}=", 2, "is empty") for name in ("method", "output", "scheduler", "static_file")),
        ("train --config=lite --workdir=", 2, "is empty"),
        *(
            (f"{words}caf\udce9", 2, "UTF-8")
            for words in (
                "train --config=lite --workdir=",
                "finetune a.npy --workdir=",
                "evaluate seek --data_dir=",
                "simulate ",
            )
        ),
        ("flag a.npy --report=a.pdf", 2, "must end in"),
        ("flag a.npy cut.npy --report=a.html", 2, "must be a folder"),
        ("flag a.npy --sensitivity=1e300", 2, "sensitivity"),
        ("flag a.npy --static_file=~nonesuch/bands", 2, "No such file"),
        (f"flag a.npy --method={LONG}", 2, "unknown method"),
        ("flag a.npy --method=cut.npy", 1, "not an rfijax model"),
        (f"flag a.npy --method=sigma_clip --output={LONG}", 1, "too long"),
        ("flag a.npy --method=sigma_clip --output=empty/mask.h5", 1, "empty/mask.h5"),
        ("flag a.npy --method=sigma_clip --output=mine.png", 1, "exists"),
        ("flag a.npy --method=sigma_clip --output=pipe", 1, "exists"),
        ("apply a.npy --output=loop", 1, "loop"),
        ("train --config=~nonesuch/config.py", 1, "home"),
        *((f"{command} a.npy --mask=pipe", 1, "is a pipe") for command in ("report", "apply")),
        (f"report a.npy --output={LONG}.txt", 1, "too long"),
        (f"apply a.npy --output={LONG}", 1, "too long"),
        *((f"demo --output={name}", 1, "not a picture that rfijax drew") for name in ("mine.png", "pipe", "loop")),
        ("demo --output=empty/a.png", 1, "cannot be written"),
        ("evaluate seek --plot=mine.png", 1, "not a picture that rfijax drew"),
        ("simulate a.ms --times=2000000000", 2, "over the limit"),
        ("simulate a.ms --times=70000000 --channels=65536", 1, "GB free"),
    ],
    ids=lambda value: ascii(value)[:50],
)
def test_a_bad_option_gets_one_line_before_any_work(capsys, words, status, cause):
    found, line = refusal(capsys, *words.split())
    assert found == status and cause in line


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("word", ["", "--nonesuch"])
def test_wrong_usage_of_any_command_is_status_2(capsys, command, word):
    assert refusal(capsys, command, word)[0] == 2


@pytest.mark.parametrize("name", ["é t:smile: $x$.npy", "caf\udce9.npy", "a\n\x1b[2J.npy"])
def test_any_name_is_flagged_reported_and_applied(capsys, name):
    Path("a.npy").rename(name)
    assert main([*FLAG, f"{name}/"]) == main(["report", name, "--output=a.txt"]) == main(["apply", name]) == 0
    assert np.isnan(np.load(name.replace(".npy", ".flagged.npy"))[7, 9])
    assert "\x1b" not in "".join(capsys.readouterr())


def test_a_tilde_is_the_home_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "folder"))
    assert main([*FLAG, "a.npy", "--output=~/masks/"]) == main(["apply", "a.npy", "--mask=~/masks"]) == 0
    assert Path("folder/masks/a.npy.mask.h5").exists()
    assert rfijax.flag_file("a.npy", method="sigma_clip", output="~").output.parent == tmp_path / "folder"


def test_a_newer_or_damaged_mask_is_refused(capsys):
    mask = rfijax.flag_file("a.npy", method="sigma_clip").output
    with h5py.File(mask, "r+") as file:
        file.attrs["format_version"] = 2
    assert all("upgrade" in refusal(capsys, command, "a.npy")[1] for command in ("apply", "report"))
    os.truncate(mask, 1000)
    assert all(str(mask) in refusal(capsys, command, "a.npy")[1] for command in ("apply", "report"))


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
def test_a_closed_pipe_stops_no_work(monkeypatch, stream):
    np.save("b.npy", DATA)
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, stream, pipe)
        assert main([*FLAG, "a.npy", "b.npy"]) == 0
    assert len(list(Path().glob("*.mask.h5"))) == 2


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_results_that_cannot_be_printed_are_an_error(monkeypatch, capsys):
    with Path("/dev/full").open("w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        assert main([*FLAG, "a.npy", "--json"]) == 1
    assert capsys.readouterr().err.endswith(f"could not be printed: {os.strerror(errno.ENOSPC)}\n")


def test_a_locale_without_accents_gets_escapes(monkeypatch):
    Path("a.npy").rename("é.npy")
    with Path("log").open("w", encoding="ascii") as log, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", log)
        assert main([*FLAG, "é.npy"]) == 0
    assert Path("log").read_text().startswith(r"\xe9.npy")


@pytest.mark.parametrize("moment", ["press()", "import pressed", "gc.callbacks.append(press); gc.collect()"])
def test_ctrl_c_ends_the_process_by_its_signal(moment):
    Path("pressed.py").write_text("import __main__; __main__.press(); print('imported whole')")
    code = f"""
import gc, signal, time
from rfijax.cli import main, restore
def press(*_):
    gc.callbacks.clear()
    signal.raise_signal(signal.SIGINT)
def command(argv):
    {moment}
    time.sleep(20)
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
restore.main = command
main.main()
"""
    result = subprocess.run([sys.executable, "-c", code, "restore"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (-signal.SIGINT, "rfijax: interrupted\n")
    assert ("imported whole" in result.stdout) == ("import" in moment)


def test_ctrl_c_does_not_wait_for_a_block():
    computing, done, started = threading.Event(), threading.Event(), time.monotonic()
    with pytest.raises(KeyboardInterrupt), overlapping(workers=1, in_flight=1) as submit:
        submit(lambda: computing.set() or done.wait(30))
        computing.wait()
        raise KeyboardInterrupt
    done.set()
    assert time.monotonic() - started < 15


@pytest.mark.parametrize("suffix", figures.SIGNED)
def test_a_plot_replaces_only_its_own_kind(suffix):
    from matplotlib.figure import Figure

    path = Path(f"plot{suffix}")
    for _ in range(2):
        figures.save(Figure(figsize=(1, 1)), path, dpi=10)
    Figure(figsize=(1, 1)).savefig(path)
    with pytest.raises(rfijax.RfijaxError, match="not a picture that rfijax drew"):
        figures.save(Figure(), path, dpi=10)


def test_a_label_stays_text():
    scores = {"recall": 1, "precision": 1, "false_positive_rate": 0, "roc_auc": 1, "pr_auc": 1}
    result = {**scores, "curve": scores, "counts": {"false_positives": 0, "true_negatives": 1}}
    plot_curves({"runs/$a_b_c$\udcff": result}, "plot.svg")
    assert r"runs/$a_b_c$\udcff" in Path("plot.svg").read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"data": "a.npy"}, "data must be"),
        ({"data": None}, "data must be"),
        ({"data": [[1, 2], [3]]}, "data cannot be"),
        ({"data": np.broadcast_to(1.0, (2**16, 2**15))}, "over the limit"),
        ({"data": np.broadcast_to(1.0, (4, 2**15, 2**14)), "pol_axis": 0}, "over the limit"),
        ({"data": DATA[None], "pol_axis": 0.0}, "pol_axis must be"),
        *(({"flags": value}, "flags must be") for value in ("mask.npy", {"mask": True}, DATA + 0j)),
        *(({"freqs": value}, "freqs must be") for value in ("1:2GHz", FREQS + 0j)),
        *(({"sensitivity": value}, "sensitivity must be") for value in ("2", None, [1, 2], 1j, np.nan, 1e-300)),
        ({"freqs": FREQS / 1e6, "protect": "1416:1419MHz"}, "freqs must be in Hz"),
        ({"freqs": FREQS, "protect": (1416, 1419)}, "both in Hz"),
        ({"protect_hydrogen": "no"}, "True or False"),
        ({"method": ""}, "method must be"),
    ],
)
def test_flag_names_a_wrong_argument(options, cause):
    with pytest.raises(rfijax.UsageError, match=f"^[^\n]*{cause}[^\n]*$"):
        flag(**options)


def test_flag_under_jit_is_refused():
    with pytest.raises(rfijax.UsageError, match="traced"):
        jax.jit(flag)(DATA)


def test_what_arrays_carry_is_not_dropped():
    from astropy import units

    known = DATA < -1
    np.testing.assert_array_equal(flag([np.ma.array(DATA, mask=known)], sensitivity=np.array(1))[0], flag(flags=known))
    line = DATA + 100 * (np.arange(30) == 15)
    assert flag(line)[:, 15].all()
    assert flag(line, freqs=FREQS / 1e6 * units.MHz, protect="0:50MHz")[:, 15].mean() < 0.1


@pytest.mark.parametrize("function", ["flag_file", "report_file"])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *(({"path": value}, "path must be") for value in (None, "", ["a.npy"], DATA, b"a.npy", "a\0")),
        ({"ouput": "x"}, "did you mean 'output'"),
        ({"antenna": 1}, "did you mean 'antennas'"),
        ({"output": 1}, "output must be"),
        ({"progress": True}, "a function"),
        ({"freqs": FREQS}, "freqs must be text"),
        *(({"autos": value}, "True or False") for value in ("no", None)),
    ],
)
def test_a_file_function_names_a_wrong_argument(function, options, cause):
    with pytest.raises(rfijax.UsageError, match=f"^[^\n]*{cause}[^\n]*$"):
        getattr(rfijax, function)(**{"path": "a.npy", **options})


@pytest.mark.parametrize(
    ("function", "first", "options"),
    [
        *((function, None, {}) for function in ("apply", "restore")),
        *(("apply", "a.npy", {name: [1]}) for name in ("mask", "output", "to", "block_share", "seed")),
        *(("sumthreshold", DATA, {"sensitivity": value}) for value in ("2", -1, np.nan)),
        ("sumthreshold", np.ma.array(DATA), {"flags": DATA.T > 0}),
        ("sumthreshold", np.zeros((3, 3), "f4,f4"), {}),
    ],
)
def test_the_other_functions_name_a_wrong_argument(function, first, options):
    with pytest.raises(rfijax.UsageError):
        getattr(rfijax, function)(first, **options)


def test_a_file_that_no_memory_here_would_hold_is_refused():
    with resources.sharing(10**9), pytest.raises(ValueError, match="more than this job may use"):
        budget.plan([(1, 4, 100, 2**24)], methods.resolve("sigma_clip"), None)
