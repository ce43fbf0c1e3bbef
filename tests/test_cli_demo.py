import re

import matplotlib.image

from rfijax import runtime
from rfijax.cli.main import main


def test_the_demo_scores_and_draws_and_replaces_only_its_own_picture(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(runtime, "start", lambda platform: None)  # it would change JAX's settings for later tests
    picture = tmp_path / "rfijax-demo.png"
    assert main(["demo", "--method=sigma_clip"]) == 0
    scores = re.search(r"precision (.+)%, recall (.+)%, F1 (.+)%", capsys.readouterr().out)
    assert all(float(score) > 70 for score in scores.groups())
    first = matplotlib.image.imread(picture)

    assert main(["demo", "--method=sigma_clip", "--seed=1"]) == 0
    assert (matplotlib.image.imread(picture) != first).any()

    picture.write_text("mine")
    assert main(["demo", "--method=sigma_clip"]) == 1
    assert picture.read_text() == "mine"
    assert list(tmp_path.iterdir()) == [picture]
