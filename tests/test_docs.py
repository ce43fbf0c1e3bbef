"""Runs the examples of the README and docs/, page by page in a folder of made-up files, and checks their links.

`python` and `sh` blocks are run, with training and data sets cut down. In any other block, and in a line that
installs, benchmarks or needs other hosts, only the flags are checked.
"""

import contextlib
import gzip
import importlib
import importlib.util
import io
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import h5py
import numpy as np
import pytest
from astropy.io import fits

import rfijax
from bench import scenes
from bench.files import dish, ms, search, uv
from rfijax.cli import main as cli
from rfijax.cli import parsing
from rfijax.datasets import loading
from rfijax.datasets.dataset import Example
from rfijax.formats import Observation
from rfijax.formats import registry as formats
from rfijax.methods import methods
from rfijax.models import registry as networks
from rfijax.models.network import Network
from rfijax.training import config as configuration
from rfijax.training import devices, trainer

ROOT = Path(__file__).parents[1]
PAGES = [str(path.relative_to(ROOT)) for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
NOT_RUN = re.compile(
    r"\b(pip|venv|pytest|git|bench|tools|tests)\b|\.ci/|^cd |--(scheduler|coordinator_address|detect_cluster)"
)

# Each new shape compiles for seconds, so the files share that of the example in docs/api.md.
POLS, TIMES, CHANNELS = 4, 256, 128
SMALL = {
    "hide": {"num_train": 1, "num_validation": 1, "num_test": 1, "times": 32, "channels": 32},
    "ska_low": {"observations": 3, "times": 32, "channels": 32},
    "scenes": {"num_train": 1, "num_validation": 1, "num_test": 1},
}


class Parsed(BaseException):
    """Ends a command whose flags are all that is checked."""


def stop(*args, **kwargs):
    raise Parsed


def blocks(page):
    return FENCE.findall((ROOT / page).read_text())


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def entry_point(words):
    """The `main` of the project that a command calls and its arguments, or None."""
    match [Path(word).name for word in words[:1]] + words[1:]:
        case ["rfijax", *rest] | ["python" | "python3", "-m", "rfijax", *rest]:
            return cli.main, rest
        case ["python" | "python3", "-m", "rfijax.train", *rest]:
            return cli.main, ["train", *rest]
        case ["python" | "python3", "-m", "bench" | "tools.reproduce" as package, *rest]:
            return importlib.import_module(f"{package}.__main__").main, rest
        case ["python" | "python3", "-m", module, *_]:
            assert importlib.util.find_spec(module), f"no module {module}"
    return None


def check(line):
    """Check a line's flags, config settings and extras, and do none of its work."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for named in re.findall(r"(?:\.|rfijax)\[([\w,]+)\]", line):
        assert set(named.split(",")) <= set(extras), line
    for command in line.split("&&"):
        if found := entry_point(shlex.split(command.partition(" > ")[0], comments=True)):
            main, arguments = found
            with pytest.MonkeyPatch.context() as patch, pytest.raises(Parsed):
                if arguments[:1] == ["train"]:
                    patch.setattr(devices, "join", stop)
                    patch.setattr(trainer, "train", stop)
                else:
                    patch.setattr(parsing, "parse", lambda *given, parse=parsing.parse: stop(parse(*given)))
                main(arguments)


def run(line):
    """rfijax's commands run in this process, where they share compiled programs."""
    command, _, output = line.partition(" > ")
    if not (found := entry_point(shlex.split(command, comments=True))):
        subprocess.run(line, shell=True, check=True)
        return
    main, words = found
    arguments = [str(name) for word in words for name in ("*" in word and sorted(Path().glob(word))) or [word]]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(arguments) == 0, line
    if output:
        Path(shlex.split(output)[0]).write_text(printed.getvalue())


def register(names, patch):
    """Stands in for the line that docs/architecture.md adds to a registry."""
    for kind in names.values():
        if isinstance(kind, type) and kind.__module__ == __name__:
            if issubclass(kind, Network):
                patch.setitem(networks.NETWORKS, kind.__name__.lower(), kind)
            elif issubclass(kind, Observation):
                patch.setattr(formats, "FORMATS", (kind, *formats.FORMATS))


def write_observations(folder):
    rng = np.random.default_rng(0)
    sigmas = rng.normal(size=(TIMES, POLS, CHANNELS)) + scenes.interference(rng, TIMES, CHANNELS)[:, None]
    power = np.float32(100 + sigmas[:, 0])
    np.save(folder / "obs.npy", power)
    (folder / "obs.spec").write_bytes(b"SPEC" + CHANNELS.to_bytes(4, "little") + power.tobytes())
    with h5py.File(folder / "obs.h5", "w") as file:
        file["power"], file["freq"] = power, np.linspace(1e9, 1.5e9, CHANNELS)
    search.write_filterbank(folder / "obs.fil", search.digitised(sigmas[:, :1], 8), 8)
    search.write_psrfits(folder / "obs.sf", search.digitised(sigmas[None, :, :1], 8), 8)
    axis = {"CTYPE1": "FREQ-OBS", "CRVAL1": 1e9, "CRPIX1": 1.0, "CDELT1": 1e6, "TIME": np.arange(float(TIMES))}
    dish.write_tables(folder / "obs.sdfits", [(axis, [power], {})])
    ms.write(folder / "obs.ms", 3, TIMES, CHANNELS, POLS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(uv, "ANTENNAS", 2)
        patch.setattr(uv, "CHANNELS", CHANNELS)
        samples = 3 * POLS * TIMES * CHANNELS
        uv.write_uvh5(folder, 8 * samples)
        uv.write_uvfits(folder, 12 * samples)

    shutil.copytree(folder / "obs.ms", folder / "flagged.ms")
    rfijax.flag_file(folder / "flagged.ms", method="sigma_clip")
    for night in (1, 2, 3):
        shutil.copytree(folder / "flagged.ms", folder / f"night{night}.ms")

    (folder / "day").mkdir()
    columns = [
        fits.Column(name, f"{len(values)}D", array=[values])
        for name, values in (("TIME", np.arange(TIMES) / 4), ("FREQUENCY", np.linspace(1260, 980, CHANNELS)))
    ]
    for hour in (1, 2, 3):
        image = fits.PrimaryHDU(search.digitised(sigmas[:, hour].T, 8), fits.Header({"CTYPE2": "Frequency [MHz]"}))
        with gzip.open(path := folder / "day" / f"{hour}.fit.gz", "wb") as file:
            fits.HDUList([image, fits.BinTableHDU.from_columns(columns)]).writeto(file)
        rfijax.flag_file(path, method="sigma_clip")


@pytest.fixture(scope="module")
def short_training(tmp_path_factory):
    """Checks a config's model and data set, then trains for two steps, and only once for each kind of model.

    The shipped networks take long to compile, and tests/training trains them. So a tiny U-Net stands in for the
    papers' models, and the shipped weights for a trained `lite`.
    """
    train, done = trainer.train, {}
    data = np.random.default_rng(0).normal(size=(32, 32)).astype(np.float32)
    examples = [Example(data, np.zeros(data.shape, bool), data > 1)]

    def shortened(config, folder, **options):
        loading.configure(config.dataset, **config.dataset_options)
        if config.model != "knn":
            networks.build(config.model, config.model_settings)
        is_lite = config.model == "lite"
        if config.model in ("rfinet", "unet", "lenet", "knn", "lite"):
            config = configuration.load("unet", {"model_settings.width": 2, "model_settings.levels": 1})
        if config.model not in done:
            config.update(num_steps=2, batch_size=1, crop=(), tensorboard=False)
            kept = tmp_path_factory.mktemp("run")
            done[config.model] = kept, train(config, kept, sources={"train": examples, "test": examples})
        shutil.copytree(done[config.model][0], folder, dirs_exist_ok=True)
        if is_lite:
            shutil.copy(methods.model_path("lite"), Path(folder, "model.npz"))
        return done[config.model][1]

    return shortened


@pytest.fixture(scope="module")
def user_folder(tmp_path_factory, short_training):
    """What the pages take a user to have."""
    folder = tmp_path_factory.mktemp("user")
    write_observations(folder)
    shutil.copytree(ROOT / "configs", folder / "configs")
    (folder / "rfijax/models/weights").mkdir(parents=True)
    for name in ("rfinet_small", "lenet"):
        short_training(configuration.load(name), folder / "runs" / name)
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_examples_run(page, user_folder, short_training, tmp_path, monkeypatch):
    def configure(name, /, real=loading.configure, **options):
        real(name, **options)
        return real(name, **options | SMALL.get(name, {}))

    monkeypatch.chdir(shutil.copytree(user_folder, tmp_path / "user"))
    monkeypatch.setattr(trainer, "train", short_training)
    monkeypatch.setattr(loading, "configure", configure)
    names = {"__name__": __name__}
    for language, text in blocks(page):
        if language == "python":
            exec(compile(text, page, "exec"), names)
            register(names, monkeypatch)
            continue
        for line in text.replace("\\\n", "").splitlines():
            if language == "sh" and not NOT_RUN.search(line.partition("#")[0]):
                run(line)
            elif re.search(r"rfijax|python|pip", line):
                check(line.removeprefix("$ "))


@pytest.mark.parametrize("line", ["rfijax flag obs.ms --colour", "rfijax train --config=rfinet --config.steps=1"])
def test_a_wrong_flag_is_noticed_in_a_line_that_is_not_run(line):
    with pytest.raises(pytest.fail.Exception):
        check(line)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(ROOT / page)):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
