"""python -m rfijax.train --config=configs/lite.py

The default flagger, as shipped. docs/lite.md says what it scores.
"""

from ml_collections import ConfigDict

from rfijax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model = config.scaling = "lite"
    config.dataset = "scenes"
    config.stream = True
    config.num_steps = 56_000
    config.optimizer = "muon"
    config.learning_rate = 2e-3
    config.clip_norm = 1.0
    config.easy_loss = 0.05  # or a few crowded or ambiguous scenes drown what the many others teach
    config.schedule = "cosine"
    config.warmup = 0.01
    config.eval_examples = 200
    config.eval_every = config.checkpoint_every = 2000
    config.log_every = 200
    return config
