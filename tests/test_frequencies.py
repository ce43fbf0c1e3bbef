import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rfijax import UsageError, frequencies

EXPECTED = ((935e6, 960.5e6), (1090e6, 1090e6), (1164e6, 1300e6))


def read(tmp_path, content):
    (tmp_path / "bands.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
    return frequencies.read(tmp_path / "bands.txt")


@pytest.mark.parametrize(
    "content",
    [
        "935:960.5MHz\n1090MHz\n1.164:1.3GHz\n",
        "\ufeff# known bands, near 1 GHz\r\n\r\n935 - 960.5 MHz  # GSM\r\n1090 mhz\r\n1300 to 1164 MHz",
        "935e6 960.5e6\n1090000000\n1164000kHz\t1.3GHz\n",
        "start (MHz),stop (MHz)\n935,960.5\n1090,1090\n1164,1300\n,\n",
        '"start MHz";"stop MHz"\n"935";"960.5"\n1090;\n1164;1300\n',
        'stop MHz,start MHz,name\n960.5,935,GSM 900\n1.09E+03,1090,ADS-B\n1300,1164,"L5, L2"\n',
        "Known bands\n# MHz\n935\u2013960.5\n1090\n1164\u00a0\u2013\u00a01300\n",
        "935~960.5MHz # caf\xe9\n1090MHz\n1164MHz, 1300MHz".encode("latin-1"),
        "# MHz\n935 960.5\n# kHz-wide carriers\n1090\n# each a few kHz\n# widths are in kHz\n1164 1300\n",
        "# RFI survey of 2024 (MHz)\n935 960.5\n1090\n# Satellites, GHz\n1.164 1.3\n",
        "# Towards the Galactic centre, in MHz\n935 960.5\nkHz-wide carriers\n1090\n# GHz bands\n1.164 1.3\n",
        "# fmin_MHz fmax_MHz\n935,960.5,4G LTE\n1090,,1090ES\n1164,1300,L5; L2,802.11b\n",
        'name,f1 (MHz),f2 (MHz)\nGSM 900,935,960.5\n"Mode S, 1090",1090,1090\n5G;1164;1300\n',
        "935:960.5MHz GSM 900\n1090 MHz ADS-B\n1.164 1.3 GHz 4G LTE\n",
        "frequency (MHz),name\n935-960.5,GSM\n1090,ADS-B\n1164-1300,L2\n",
        "von (MHz);bis (MHz)\n935;960.5;GSM, 900\n1090;1090\n1164;1300\n",
    ],
)
def test_a_list_as_people_type_it(tmp_path, content):
    assert read(tmp_path, content) == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("935:960MHz\n1164 1300\n", "line 2: .*needs a unit"),
        ("# MHz\n960,5\n", "line 2: .*ambiguous"),
        ("# MHz\n935,5;960,5\n", "line 2: .*ambiguous"),
        ("1,090 MHz\n", "line 1: .*ambiguous"),
        ("centre (MHz),width (MHz)\n1090,10\n", "line 1: .*two ends"),
        ("# centre, width in MHz\n1090 10\n", "line 1: .*two ends"),
        *((f"freq (MHz),{word}\n100,80\n", "line 1: .*two ends") for word in ("span", "BW", "bandwidth", "delta_f")),
        ("freq span\n100MHz 80MHz\n", "line 1: .*two ends"),
        ("# BW_MHz freq_MHz\n10 1090\n", "line 1: .*two ends"),
        ("Frequenz (MHz),Breite (MHz)\n100,80\n", "line 2: .*a frequency and a width"),
        ("1090 MHz BW 10\n", "line 1: .*no range"),
        ("MHz\n935,96O\n", "line 2: only '935' is a number"),
        ("MHz\nn/a,960,GSM\n", "line 2: only '960' is a number"),
        ("MHz\n935;960;25\n", "line 2: .*3 columns of numbers"),
        ("MHz\n935,5,960,5\n", "line 2: .*ambiguous"),
        ("MHz\nGSM,960,5\n", "line 2: .*ambiguous"),
        ("# kHz-wide carriers\n935 960\n", "line 2: .*needs a unit"),
        ("Survey of 2024\n935:960MHz\n", "line 1: .*put # before a title"),
        ("1,5 GHz\n", "line 1: .*ambiguous"),
        ("# MHz\n137,500\n", "line 2: .*ambiguous"),
        ("MHz\n#DIV/0!,960\n", "line 2: #DIV/0!"),
        ("MHz\n,960\n", "line 2: .*no start"),
        ("a," * 10**6 + ";", "one range a line"),
        ("1 090 MHz\n", "line 1: .*ambiguous"),
        ("# MHz\n1090.5 10\n", "line 2: .*two ends"),
        ("900:1.3GHz\n", "line 1: .*one unit"),
        ("# MHz\n935e6 960e6\n", "line 2: .*check its unit"),
        ("935 960 1000 MHz", "line 1: .*written as"),
        ("935:960MHz".encode("utf-16"), "not UTF-8"),
        ("# nothing\n", "no frequency range"),
        ("1" * 5_000_000, "too large"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_an_ambiguous_list_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(UsageError, match=f"bands.txt.*{cause}"):
        read(tmp_path, content)


@given(st.text("0123456789.e-:~, MGHz\t+", max_size=30))
def test_any_text_gives_ranges_or_a_usage_error(text):
    try:
        ranges = frequencies.parse(text, single=True)
    except UsageError:
        return
    assert ranges and all(0 <= low <= high < np.inf for low, high in ranges)


def test_a_single_frequency_takes_the_channel_that_holds_it():
    ranges, channels = frequencies.touched(np.array([4e6, 3e6, 2e6, 1e6]), [(3.2e6, 3.2e6), (9e6, 10e6)])
    assert (ranges, channels.tolist()) == (((3.2e6, 3.2e6),), [False, True, False, False])


@given(st.lists(st.integers(0, 30), min_size=1), st.lists(st.tuples(st.integers(0, 60), st.integers(0, 9))))
def test_touched_channels_are_those_of_a_slow_search(freqs, starts):
    ranges = [(start / 2, (start + width) / 2) for start, width in starts]
    halves = [min((abs(f - other) for other in freqs if other != f), default=0) / 2 for f in freqs]
    meets = {(a, b): [f + h >= a and f - h <= b for f, h in zip(freqs, halves, strict=True)] for a, b in ranges}
    found = frequencies.touched(np.array([*freqs, np.nan]), ranges)
    assert found.ranges == tuple(band for band in ranges if any(meets[band]))
    assert found.channels.tolist() == [any(row[i] for row in meets.values()) for i in range(len(freqs))] + [False]


def test_the_longest_list_on_the_widest_band_is_quick():
    freqs = 1e9 + np.arange(2.0**20)
    found = frequencies.touched(freqs, [(f, f) for f in freqs[::4].tolist()])
    assert len(found.ranges) == found.channels.sum() == 2**18
