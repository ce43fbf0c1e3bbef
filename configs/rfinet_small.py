"""python -m rfijax.train --config=configs/rfinet_small.py

A narrow RFI-Net for a CPU. Small crops and a high rate get the most out of a few minutes.
Measured: a test F1 of 97.73% in 4.5 minutes on one core, the simulation included (docs/results.md).
"""

from ml_collections import ConfigDict

from rfijax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model_settings = {"width": 4}
    config.crop = (64, 32)
    config.num_steps = 8000
    config.learning_rate = 2e-2
    config.schedule = "cosine"
    config.warmup = 0.05
    config.eval_every = 2000
    config.checkpoint_every = 500
    return config
