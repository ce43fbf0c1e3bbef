import subprocess
import sys
from pathlib import Path

import pytest

from rfijax.cli.main import main
from rfijax.datasets import loading
from rfijax.errors import UsageError
from rfijax.models import registry, scaling
from rfijax.training import config as configuration

CONFIGS = Path(__file__).parents[2] / "configs"


@pytest.mark.parametrize("name", configuration.shipped())
def test_shipped_configs_open_with_their_command_and_name_real_things(name):
    path = CONFIGS / f"{name}.py"
    config = configuration.load(name)
    assert path.read_text().startswith(f'"""python -m rfijax.train --config=configs/{name}.py\n')
    assert configuration.load(path) == config
    if name != "survey":  # it has no data set, and test_survey_training.py trains it
        assert scaling.planes(config.scaling) > 0
        loading.configure(config.dataset, **config.dataset_options)
    if name not in ("knn", "survey"):
        registry.build(config.model, config.model_settings)


def test_overrides_take_the_type_of_their_setting():
    given = {"num_steps": "1e3", "learning_rate": "1", "crop": "32,16", "data_dir": "2016"}
    groups = {"model_settings.residual": "false", "dataset_options.truth": "1sigma"}
    config = configuration.load("rfinet", given | groups)
    assert [repr(config[key]) for key in given] == ["1000", "1.0", "(32, 16)", "'2016'"]
    assert (config.model_settings, config.dataset_options) == ({"residual": False}, {"truth": "1sigma"})


def test_another_data_set_starts_without_the_old_ones_options():
    config = configuration.load("lenet", {"dataset_options.times": "8", "dataset": "hide"})
    assert config.dataset_options == {"times": 8}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "--config is needed"),
        ("rfinet", "name the config with --config"),
        ("--config=rfinte", "one of finetune, knn, lenet"),
        ("--config=rfinet --config.num_step=3", "did you mean 'num_steps'"),
        ("--config=rfinet --config.model.width=3", "did you mean 'model_settings.width'"),
        ("--config=rfinet_small --config.width=3", "did you mean 'model_settings.width'"),
        ("--config=rfinet --config.dataset_options.truht=paper", "did you mean 'truth'"),
        ("--config=rfinet --config.model_settings.widht=3", "no setting 'widht'"),
        ("--config=knn --config.model_settings.neighbours=0", "positive whole number"),
        ("--config=rfinet --config.num_steps=many", "must be a whole number"),
        ("--config=rfinet --config.num_steps", "needs a value"),
        ("--config=rfinet --config.batch_size 0", "must be above 0"),
        ("--config=rfinet --config.train_fraction=25", "at most 1"),
        ("--config=rfinet --config.crop=1,2,3", "two sizes"),
        ("--config=rfinet --config.optimizer=lion", "one of adam, sgd"),
        ("--config=rfinet --num_processes=2", "need all of"),
        ("--config=rfinet --coordinator_address=127.0.0.1:1 --num_processes=2 --process_id=2", "must be below"),
        ("--config=rfinet --coordinator_address=127.0.0.1 --num_processes=2 --process_id=0", "HOST:PORT"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["train", *arguments.split()]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("body", "message"),
    [("config.num_step = 3; return config", 'Did you mean "num_steps"'), ("return {}", "must return a shipped config")],
)
def test_a_mistake_in_a_config_file_gets_one_line(body, message, tmp_path):
    path = tmp_path / "mine.py"
    path.write_text(f"from rfijax.configs import base\ndef get_config():\n    config = base.get_config(); {body}\n")
    with pytest.raises(UsageError, match=message) as caught:
        configuration.load(path)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("rfijax.train --help", 0),
        ("rfijax.train --config=rfinet --config.num_step=1", 2),
        ("rfijax evaluate --help", 0),
        ("rfijax evaluate sumthreshhold", 2),
    ],
)
def test_help_and_usage_errors_do_not_import_jax(arguments, status):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", *arguments.split()], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == status
    assert "absl" in imported
    assert "jax" not in imported
