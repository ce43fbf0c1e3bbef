"""python -m rfijax.train --config=configs/unet.py

The U-Net of Akeret et al. (2017), with their momentum SGD: 100 stretches of 32 steps, one tile a step.
"""

from ml_collections import ConfigDict

from rfijax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model = "unet"
    config.model_settings = {"dropout": 0.5}
    config.num_steps = 3200
    config.batch_size = 1
    config.optimizer = "sgd"
    config.learning_rate = 0.2
    config.momentum = 0.2
    config.clip_norm = 1.0  # their inputs lay between 0 and 1; on ours, this rate diverges without a limit
    config.l2 = 1e-3
    config.schedule = "staircase"
    config.stairs = 100
    config.stair_ratio = 0.95
    config.eval_every = 320
    return config
