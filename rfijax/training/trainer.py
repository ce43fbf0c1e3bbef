"""A whole training run: data in, and a saved model with its scores out."""

import contextlib
import dataclasses
import fcntl
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from rfijax.classical import knn
from rfijax.datasets import loading
from rfijax.datasets.dataset import Source
from rfijax.errors import RfijaxError, UsageError
from rfijax.methods import methods, trained
from rfijax.models import registry, saved, scaling
from rfijax.models.network import Network
from rfijax.report.progress import Reporter
from rfijax.training import config as configuration
from rfijax.training import devices, items, loop, stream, survey, workdir
from rfijax.training.engine import Engine
from rfijax.training.evaluation import evaluate
from rfijax.training.steps import IGNORED, RFI, Variables

if TYPE_CHECKING:
    from ml_collections import ConfigDict

_KNN_DEFAULTS = {"neighbours": knn.NEIGHBOURS, "examples": knn.EXAMPLES}
_KNN_WATERFALLS = 256  # KNN draws its examples from at most this many
_WIDE_FOR_A_CPU = 16


@dataclasses.dataclass(frozen=True)
class Result:
    """What a run gives. Its work folder has the history in history.json, and the rest in results.json."""

    step: int
    exported_step: int
    scores: dict[str, dict[str, float]]  # of the exported model, for "train" and "test"
    history: loop.History


def train(
    config: "ConfigDict",
    folder: str | os.PathLike[str],
    *,
    sources: Mapping[str, Source] | None = None,
    quiet: bool = False,
) -> Result:
    """Train the model of `config` in the work folder `folder`, continuing any run that is there, and export it.

    Args:
        config: from `rfijax.training.config.load`.
        folder: afterwards it serves as a `method` for `rfijax.flag`.
        sources: examples to use instead of the config's data set: "train", and optionally "validation" and "test".
        quiet: print no progress.
    """
    folder = Path(folder).expanduser()
    reporter = Reporter(quiet or not devices.is_leader())
    configuration.check(config)
    is_survey = config.model == survey.NAME
    model = None if is_survey else _network(config)
    dataset = None if sources or is_survey else loading.configure(config.dataset, **config.dataset_options)
    try:
        run = {**config.to_dict(), workdir.INPUTS: loading.input_digest(dataset) if dataset else ""}
        workdir.check(folder, run)
        result = _finished(folder)
        has_steps = config.model != "knn"
        if result and (not has_steps or result.step >= config.num_steps):
            more = f" at step {result.step}; raise num_steps to go on" if has_steps else ""
            reporter.say(f"the run in {folder} is already finished{more}")
        else:
            splits = {} if is_survey else dict(sources or _load(config, reporter))
            with contextlib.ExitStack() as held:
                devices.on_leader(lambda: _claim(folder, run, held))
                if is_survey:
                    result = _run_survey(config, folder, reporter)
                else:
                    result = _run(config, model, splits, folder, reporter)
    except OSError as error:
        raise RfijaxError(f"{error.filename or folder}: {error.strerror or error}") from error
    for split, scores in result.scores.items():
        reporter.scores(f"{split} (waterfalls: {scores['waterfalls']})", scores)
    return result


def _run(
    config: "ConfigDict", model: Network | None, splits: dict[str, Source], folder: Path, reporter: Reporter
) -> Result:
    if jax.default_backend() == "cpu" and config.model == "rfinet" and model and model.width >= _WIDE_FOR_A_CPU:
        reporter.say("hint: this RFI-Net is slow to train on a CPU; --config=rfinet_small learns in minutes")
    splits["train"] = items.fraction(splits["train"], config.train_fraction, config.seed)
    # Scoring more than was trained on would make a trial of a few steps slow.
    limit = min(config.eval_examples, config.num_steps * config.batch_size)
    scored = {split: items.spread(source, limit) for split, source in splits.items() if len(source)}

    if model is None:
        fitted = _fit_knn(config, splits["train"], folder, reporter)
    else:
        fitted = _fit_network(config, model, splits["train"], scored.pop("validation", None), folder, reporter)
    export = saved.SavedModel(config.model, config.model_settings, config.scaling, fitted.variables)
    devices.on_leader(lambda: saved.save(folder, export))

    # The final scores take the path that flagging takes, from the exported file.
    scores: dict[str, dict[str, float]] = {}
    for split in ("train", "test"):
        if split in scored:
            (found,) = evaluate([folder], scored[split], curves=False, reporter=reporter).values()
            scores[split] = {**found.counts.scores(), "waterfalls": len(scored[split])}
    result = Result(fitted.step, fitted.exported_step, scores, fitted.history)
    devices.on_leader(lambda: _record(result, folder))
    return result


def _run_survey(config: "ConfigDict", folder: Path, reporter: Reporter) -> Result:
    """It has no data set, so its scores are those of the last validation."""
    with contextlib.closing(survey.SurveyEngine(config)) as engine:
        reporter.say("simulating the scans for validation")
        held_out = engine.validation(config.eval_examples)
        fitted = loop.fit(config, engine, held_out, folder, reporter)
        scores = {**engine.score(fitted.variables, held_out), "waterfalls": len(held_out) * survey.BASELINES}
    saved.save(folder, saved.SavedModel(config.model, {}, config.scaling, fitted.variables))
    result = Result(fitted.step, fitted.exported_step, {"validation": scores}, fitted.history)
    _record(result, folder)
    return result


def _network(config: "ConfigDict") -> Network | None:
    """The config's network, or None for KNN."""
    scaling.check_fit(config.scaling, config.model)
    if config.model != "knn":
        devices.check_batch_size(config.batch_size)
        dtype = registry.compute_dtype() if config.dtype == "auto" else jnp.dtype(config.dtype)
        return registry.build(config.model, config.model_settings, dtype)
    for key, value in config.model_settings.items():
        if key not in _KNN_DEFAULTS:
            raise UsageError(f"knn has no setting '{key}': choose from {', '.join(_KNN_DEFAULTS)}")
        if type(value) is not int or value < 1:
            raise UsageError(f"knn's setting '{key}' must be a positive whole number, not {value!r}")
    settings = _KNN_DEFAULTS | config.model_settings
    if settings["neighbours"] > settings["examples"]:
        raise UsageError("knn cannot have more neighbours than examples")
    return None


def _load(config: "ConfigDict", reporter: Reporter) -> Mapping[str, Source]:
    if config.in_memory:
        reporter.say(f"making the data set {config.dataset}")
        splits = loading.in_memory(config.dataset, **config.dataset_options)
        if not splits["train"]:
            raise RfijaxError(f"the split 'train' of the data set {config.dataset} is empty")
        return splits
    reporter.say(f"opening the data set {config.dataset}, which is prepared on its first use")
    return loading.load_splits(config.dataset, data_dir=config.data_dir, **config.dataset_options)


def _claim(folder: Path, run: Mapping[str, Any], held: contextlib.ExitStack) -> None:
    """Take the folder for this run, with a lock that ends with `held` or with the process."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    held.callback(os.close, descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise RfijaxError(f"another job is training in {folder}; wait for it, or choose another --workdir") from None
    workdir.claim(folder, run)


def _fit_network(
    config: "ConfigDict", model: Network, source: Source, validation: Source | None, folder: Path, reporter: Reporter
) -> loop.Fitted:
    def prepare(source: Source) -> items.Items:
        examples = reporter.reading("scaling", source)
        return items.prepare(examples, config.scaling, pointwise=model.pointwise, scratch=folder)

    start = _starting_weights(config)
    engine = Engine(config, model, None if config.stream else prepare(source), start)
    parameters = sum(leaf.size for leaf in jax.tree.leaves(engine.abstract_state().variables["params"]))
    place = "streamed from disk" if engine.streamed else "kept on the device"
    supply = f"{len(source)} waterfalls, {place}; {engine.steps_per_epoch} steps an epoch"
    reporter.say(
        f"{config.model}: {parameters:,} parameters in {jnp.dtype(model.dtype).name} on {jax.device_count()} x "
        f"{jax.devices()[0].device_kind}; {'fresh scenes' if config.stream else supply}"
    )
    if config.stream:
        held_out = stream.validation(config.seed, config.eval_examples)
    elif validation is None:
        reporter.say("there is no validation split, so the last weights will be exported")
        return loop.fit(config, engine, None, folder, reporter)
    else:
        held_out = prepare(validation)
    if start is None or config.export != "best":
        return loop.fit(config, engine, held_out, folder, reporter)

    # The starting weights compete too, so that training cannot make validation worse.
    first = engine.score(engine.initial_state().variables, held_out)
    reporter.scores("step 0, validation", first)
    fitted = loop.fit(config, engine, held_out, folder, reporter)
    improved = any(entry["f1"] > first["f1"] for entry in fitted.history["validation"])
    fitted.history["validation"].insert(0, {"step": 0, "seconds": 0, **first})
    return fitted if improved else fitted._replace(variables=start, exported_step=0)


def _starting_weights(config: "ConfigDict") -> Variables | None:
    if not config.start_from:
        return None
    path = methods.model_path(config.start_from)
    start = saved.load(path)
    trained.load(path)  # refuses arrays that do not fit its settings
    if (start.name, start.settings, start.scaling) != (config.model, config.model_settings, config.scaling):
        raise UsageError(
            f"{config.start_from} is a {start.name} with the settings {start.settings} and the scaling "
            f"'{start.scaling}'; the config must have the same"
        )
    return dict(start.arrays)


def _fit_knn(config: "ConfigDict", source: Source, folder: Path, reporter: Reporter) -> loop.Fitted:
    examples = reporter.reading("scaling", items.spread(source, _KNN_WATERFALLS))
    features, labels = items.prepare(examples, config.scaling, pointwise=False, scratch=folder)
    count = (_KNN_DEFAULTS | config.model_settings)["examples"]
    arrays = knn.fit(features, labels == RFI, labels != IGNORED, examples=count, seed=config.seed)
    return loop.Fitted(arrays, 0, 0, {"train": [], "validation": []})


def _record(result: Result, folder: Path) -> None:
    summary: dict[str, Any] = dataclasses.asdict(result)
    workdir.write(folder / workdir.HISTORY, summary.pop("history"))
    workdir.write(folder / workdir.RESULTS, summary)


def _finished(folder: Path) -> Result | None:
    if not all((folder / name).is_file() for name in (workdir.RESULTS, workdir.HISTORY, saved.FILE_NAME)):
        return None
    summary = workdir.read(folder / workdir.RESULTS, step=int, exported_step=int, scores=dict)
    return Result(**summary, history=workdir.read(folder / workdir.HISTORY, train=list, validation=list))
