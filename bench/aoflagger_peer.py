"""AOFlagger's Python binding behind rfijax's conventions: arrays [..., time, freq] in, a bool mask out."""

import functools
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

import aoflagger
import numpy as np

BARE_KERNEL = "function execute(input) aoflagger.sumthreshold(input, 1.0, 1.0, true, true) end"


@functools.cache
def _engine() -> Any:
    return aoflagger.AOFlagger()


@functools.cache
def _strategy(bare: bool) -> Any:
    if not bare:
        # The wheel's own search path does not lead to the strategies that it ships.
        shipped = next(file for file in metadata.files("aoflagger") or [] if file.name == "generic-default.lua")
        return _engine().load_strategy_file(str(shipped.locate()))
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "bare.lua")
        script.write_text(BARE_KERNEL)
        return _engine().load_strategy_file(str(script))


def load(data: np.ndarray, flags: np.ndarray | None = None) -> tuple[Any, ...]:
    """AOFlagger's own copy of one waterfall, [time, freq] or [pol, time, freq], and of its `flags` [time, freq]."""
    pols = data.reshape(-1, *data.shape[-2:])
    planes = [part for pol in pols for part in ((pol.real, pol.imag) if np.iscomplexobj(pol) else (pol,))]
    images = _engine().make_image_set(*data.shape[-2:], len(planes))
    for index, plane in enumerate(planes):
        images.set_image_buffer(index, plane.T)
    if flags is None:
        return (images,)
    known = _engine().make_flag_mask(*flags.shape)
    known.set_buffer(flags.T)
    return images, known


def run(loaded: tuple[Any, ...], *, bare: bool = False) -> Any:
    """The default strategy, or one `sumthreshold` call, on what `load` gave. Returns AOFlagger's own mask."""
    return _strategy(bare).run(*loaded)


def flag(data: np.ndarray, flags: np.ndarray | None = None, *, bare: bool = False) -> np.ndarray:
    """The mask [time, freq] of one waterfall, [time, freq] or [pol, time, freq]."""
    return run(load(data, flags), bare=bare).get_buffer().T
