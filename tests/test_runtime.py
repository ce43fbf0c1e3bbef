import os
import subprocess
import sys

FORKING = """
import multiprocessing, numpy as np, rfijax
rfijax.runtime.start()

def flag(_):
    return rfijax.flag(np.arange(1.0, 65).reshape(8, 8), method="sigma_clip")

flag(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    try:
        pool.map_async(flag, [0]).get(30)
    except rfijax.RfijaxError as error:
        print(error)
"""


def test_a_forked_process_is_told_what_to_do_and_half_a_program_is_dropped(tmp_path):
    from jax._src.compilation_cache import compress_executable

    (folder := tmp_path / "rfijax/compiled").mkdir(parents=True)
    program = compress_executable(os.urandom(1000))
    for name, content in {"whole-cache": program, "half-cache": program[:500], "empty-cache": b""}.items():
        (folder / name).write_bytes(content)
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    result = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True, env=environment)
    assert "get_context('spawn')" in result.stdout, result.stderr
    assert {path.name for path in folder.glob("[whe]*-cache")} == {"whole-cache"}
