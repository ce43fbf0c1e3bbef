"""python -m rfijax.train --config=configs/survey.py

The network that surveys an interferometer's scan, from a clean start. docs/survey.md describes it.
"""

from ml_collections import ConfigDict

from rfijax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model = config.scaling = "survey"
    config.dataset = ""  # it simulates fresh scans as it goes
    config.num_steps = 56_000
    config.batch_size = 3  # baselines of each scan
    config.optimizer = "muon"
    config.learning_rate = 2.5e-3
    config.clip_norm = 1.0
    config.easy_loss = 0.2  # or a few crowded or ambiguous scans drown what the many others teach
    config.schedule = "cosine"
    config.warmup = 0.01
    config.eval_examples = 20  # scans of each shape
    config.eval_every = config.checkpoint_every = 2000
    config.log_every = 200
    return config
