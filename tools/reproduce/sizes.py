"""How large the experiments are: the papers' size for an accelerator, and a smaller one for a CPU."""

import dataclasses
from collections.abc import Mapping
from typing import Any

Overrides = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Size:
    """How each model is trained, and on how much data.

    Attributes:
        recipes: for "rfinet", "unet", "knn" and "lenet", a shipped config's name and the changes to it.
        series: further changes for the runs that differ only in their data's share or in their architecture.
        hide, ska_low: options of these data sets.
    """

    name: str
    recipes: Mapping[str, tuple[str, Overrides]]
    series: Overrides = dataclasses.field(default_factory=dict)
    hide: Overrides = dataclasses.field(default_factory=dict)
    ska_low: Overrides = dataclasses.field(default_factory=dict)


FULL = Size("full", {model: (model, {}) for model in ("rfinet", "unet", "knn", "lenet")})

SMALL = Size(
    "small",
    {
        "rfinet": ("rfinet_small", {}),
        # RFI-Net's batches and optimiser, at the width where a step costs about as much.
        "unet": ("rfinet_small", {"model": "unet", "model_settings.width": 16, "learning_rate": 3e-3}),
        "knn": ("knn", {}),
        "lenet": ("lenet", {"num_steps": 26_250}),
    },
    # A short run would not get through even a quarter of all the tiles, so its "100%" is a twentieth of them.
    series={"train_fraction": 0.05, "num_steps": 1500, "learning_rate": 3e-3, "eval_every": 100, "eval_examples": 16},
)

SIZES = {size.name: size for size in (FULL, SMALL)}
