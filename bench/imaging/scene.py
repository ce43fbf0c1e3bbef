"""A simulated Measurement Set, with all that is known of it, and the image that a mask leaves.

Arrays are in the set's own order, [row, freq, pol]. A mask is [row, freq], and says where Stokes I is lost.
"""

import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from astropy.io import fits
from casacore import tables

from rfijax.datasets.scene_rows import SceneRows
from rfijax.formats.casa import ms_writer
from rfijax.simulate.observatory.scan import LIGHT, Role
from rfijax.simulate.observatory.track import Track

PIXELS = 512
PARALLEL_HANDS = [0, -1]

_PIXELS_A_FRINGE = 3  # of the longest baseline
_CLEAN_SIGMAS = 0.05  # a sample with less interference counts as clean


class Scene:
    """Images are of the calibrated data less the true sky, so that no source's sidelobes count as noise."""

    def __init__(self, track: Track, folder: Path) -> None:
        self.folder, self.path, self._imaged = folder, folder / "scene.ms", folder / "imaged.ms"
        self._track, self._rows = track, SceneRows(track)
        ms_writer.write_ms(self.path, self._rows.setup(), self._rows.row_blocks())
        shutil.copytree(self.path, self._imaged)

        skyless = list(track.rows({Role.INTERFERENCE}))
        self.gains = self._joined(rows.gains for rows in skyless)
        interference = self._joined(rows.interference for rows in skyless)
        residual = self._joined(rows.data for rows in skyless) / self.gains
        self.strength = np.abs(interference[..., PARALLEL_HANDS]).max(-1)
        self._thermal = residual - interference
        has_lines = bool(track.scan(roles={Role.LINE}).emitters)
        self._lines = np.abs(self.sky(Role.LINE)[..., PARALLEL_HANDS].mean(-1)) if has_lines else None

        put(self._imaged, "DATA", self._thermal)
        self.twin_noise = self._noise(np.zeros(self.strength.shape, bool))
        put(self._imaged, "DATA", residual)

    def scores(self, mask: np.ndarray) -> dict[str, float]:
        scores = {
            "noise": self._noise(mask) / self.twin_noise,
            "flagged": mask.mean(),
            "clean_lost": mask[self.strength < _CLEAN_SIGMAS].mean(),
        }
        if self._lines is not None:
            scores["lines_kept"] = self._lines[~mask].sum(dtype=float) / self._lines.sum(dtype=float)
        return {name: float(score) for name, score in scores.items()}

    def sky(self, role: Role) -> np.ndarray:
        """The calibrated visibilities of the continuum or of the lines, without noise."""
        return self._joined(rows.data for rows in self._track.rows({role})) / self.gains - self._thermal

    def _joined(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        return np.concatenate([cells for block in blocks for cells in self._rows.cells(block)])

    def _noise(self, mask: np.ndarray) -> float:
        if mask.all():
            return np.inf
        put(self._imaged, "FLAG", np.broadcast_to(mask[..., None], self.gains.shape))
        return float(np.sqrt(np.mean(np.square(dirty_image(self._imaged).data, dtype=float))))


def dirty_image(path: Path) -> fits.PrimaryHDU:
    """Naturally weighted Stokes I, of all the channels."""
    longest = np.linalg.norm(column(path, "UVW"), axis=1).max()
    fringe = LIGHT / column(path / "SPECTRAL_WINDOW", "CHAN_FREQ").max() / longest
    options = f"-size {PIXELS} {PIXELS} -scale {np.degrees(fringe) / _PIXELS_A_FRINGE} -weight natural -pol I"
    command = ["wsclean", *options.split(), "-use-wgridder", "-reorder", "-name", "image", path]
    subprocess.run(command, cwd=path.parent, check=True, capture_output=True)
    with fits.open(path.parent / "image-dirty.fits") as image:
        return image[0].copy()


def column(path: Path, name: str) -> np.ndarray:
    with tables.table(str(path), ack=False) as table:
        return table.getcol(name)


def put(path: Path, name: str, values: np.ndarray) -> None:
    with tables.table(str(path), readonly=False, ack=False) as table:
        table.putcol(name, np.ascontiguousarray(values))
