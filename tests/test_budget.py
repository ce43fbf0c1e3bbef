import functools
import threading
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rfijax import UsageError, resources
from rfijax.pipeline import budget
from rfijax.pipeline.overlap import overlapping

METHOD = types.SimpleNamespace(bytes_per_sample=90, fixed_bytes=0)


@pytest.mark.parametrize("size", ["2GB", "2 gb", "2G", "2000MB", ".002T", "2000000000", 2e9, 2 * 10**9])
def test_ways_to_write_a_size(size):
    assert resources.parse_bytes(size) == 2 * 10**9
    assert resources.parse_bytes("1.5GiB") == 3 * 2**29


@pytest.mark.parametrize("size", ["", "2", "2000", "-2GB", "2 gigs", "1,5GB", float("nan"), float("inf")])
def test_what_is_no_size_is_refused(size):
    with pytest.raises(UsageError, match="with its unit"):
        resources.parse_bytes(size)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/slurm/job/step\n", {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": "300000000"}),
        ("0::/\n", {"memory.max": "400000000", "memory.high": "300000000"}),
        ("5:cpu:/a\n4:memory:/docker/abc\n", {"memory/memory.limit_in_bytes": "300000000"}),
    ],
)
def test_a_control_group_or_its_parent_limits_the_memory(tmp_path, membership, files):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text.strip() + "\n")
    assert resources.memory(tmp_path) == 300_000_000


def test_the_default_is_half_of_what_the_job_may_use():
    shapes = [(3, 4, 100_000, 4096)]
    with resources.sharing(4 * 10**9):
        assert budget.plan(shapes, METHOD, None) == budget.plan(shapes, METHOD, 2 * 10**9)


@given(st.integers(1, 3000), st.integers(1, 10**5), st.integers(1, 32768), st.integers(2, 64), st.integers(1, 128))
def test_a_plan_fits_and_cuts_time_last(batch, times, channels, gigabytes, cores):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resources, "cores", lambda: cores)
        plan = budget.plan([(batch, 4, times, channels)], METHOD, gigabytes * 10**9)
    blocks = 16 * max(plan.block, plan.waterfall) * (plan.workers + 1)
    assert 8e8 + blocks + 90 * plan.in_flight * plan.workers <= gigabytes * 1e9
    assert plan.in_flight >= plan.waterfall >= 4 * channels * min(times, 16)
    if 8e8 + 122 * 4 * max(times, 16) * max(channels, 16) <= gigabytes * 1e9:
        assert plan.waterfall >= 4 * times * channels


def test_too_little_memory_is_refused_with_what_would_do():
    shapes = [(1, 4, 100, 2**20)]
    with pytest.raises(UsageError, match=r"--memory=9.0GB"):
        budget.plan(shapes, METHOD, 2 * 10**9)
    assert budget.plan(shapes, METHOD, 9 * 10**9).workers == 1


def test_reading_computing_and_writing_overlap_and_hold_few_blocks():
    read, finished, third_read = [], [], threading.Event()

    def items():
        for item in range(8):
            read.append(item)
            assert len(read) - len(finished) <= 3
            if item == 2:
                third_read.set()
            yield item

    def compute(item):
        assert third_read.wait(10)
        return item, resources.IN_FLIGHT.get()

    with overlapping(workers=2, in_flight=7) as submit:
        for item in items():
            submit(functools.partial(compute, item), finished.append)
    assert finished == [(item, 7) for item in range(8)]


@given(st.integers(1, 3000), st.integers(1, 16), st.integers(1, 16384), st.integers(4, 64))
def test_a_surveyed_segment_is_never_cut_and_what_is_held_fits(batch, windows, channels, gigabytes):
    shapes = [(batch, 4, 64, channels)] * windows
    plan = budget.plan(shapes, METHOD, gigabytes * 10**9, surveyed=[shapes])
    blocks = 16 * max(plan.block, plan.waterfall) * (plan.workers + 1)
    assert 8e8 + blocks + 90 * plan.in_flight * plan.workers + 2 * 16 * plan.held <= gigabytes * 1e9
    assert plan.waterfall >= 4 * 64 * channels


def test_a_limit_that_would_cut_a_surveyed_segment_is_refused():
    shapes = [(3, 4, 64, 16384)]
    assert budget.plan(shapes, METHOD, 10**9).waterfall < 4 * 64 * 16384
    with pytest.raises(UsageError, match=r"--memory=1.5GB"):
        budget.plan(shapes, METHOD, 10**9, surveyed=[shapes])
