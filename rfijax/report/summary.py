"""What flagging one file did, as numbers, as JSON and as text."""

import dataclasses
import json
from pathlib import Path

from rfijax.arguments import printable
from rfijax.report.antennas import BadAntenna
from rfijax.report.noise import Left, Stretch, listed

_LISTED = 5

Span = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class Kept:
    """Something bright that was taken for the sky, and left unflagged."""

    kind: str  # "line", "pulse", "burst" or "transit"
    hertz: Span | None  # its lowest and highest channel
    seconds: Span | None  # its first and last step, from the start of the data
    channels: Span | None = None  # the same as numbers in its waterfall, for data without frequencies or times
    steps: Span | None = None

    def counted_from(self, start: float) -> "Kept":
        return dataclasses.replace(self, seconds=self.seconds and (self.seconds[0] - start, self.seconds[1] - start))

    def __str__(self) -> str:
        words = [self.kind]
        if self.hertz:
            words.append(f"{_span(self.hertz[0] / 1e6, self.hertz[1] / 1e6, '.7g')} MHz")
        elif self.channels:
            words.append(f"channels {_span(*self.channels, 'd')}")
        if self.seconds:
            words.append(f"{_span(*self.seconds, '.6g')} s")
        elif self.steps:
            words.append(f"steps {_span(*self.steps, 'd')}")
        return ", ".join(words)


@dataclasses.dataclass(frozen=True)
class Summary:
    """Counts are of samples, polarisations included."""

    file: Path
    format: str
    column: str  # what in the file was flagged
    method: str
    samples: int
    flagged_before: int  # by the file's own flags
    flagged_after: int
    keep: tuple[str, ...]  # the kinds of sky that were to be kept
    keep_reason: str | None  # None for a method that cannot tell the sky from interference
    kept: tuple[Kept, ...]  # what was found of them
    noisy: tuple[Stretch, ...]  # kept channels that are still far above the noise, the worst first
    bad_antennas: tuple[BadAntenna, ...]  # dead or very noisy, and not flagged for it
    flagged_antennas: tuple[BadAntenna, ...]  # those that were
    protected: tuple[tuple[float, float], ...]  # the protected ranges that the file's band overlaps, in Hz
    static: tuple[tuple[float, float], ...]  # likewise, the ranges that were flagged whole
    output: Path | None  # the mask file, or the file itself; None after a dry run
    backup: str | None  # the flag version that holds the earlier flags, if they were updated in place
    reports: tuple[Path, ...]
    seconds: float

    @property
    def warning(self) -> str | None:
        if 2 * self.flagged_after <= self.samples:
            return None
        if 2 * self.flagged_before > self.samples:
            return "more than half of the data is flagged, as it already was"
        return "more than half of the data is flagged; look at the mask, and consider a lower sensitivity"

    @property
    def warnings(self) -> tuple[str, ...]:
        """`warning`, and what flagging has left."""
        antennas = (f"{text}; --flag_bad_antennas flags them" for text in Left(bad_antennas=self.bad_antennas).warnings)
        return *filter(None, [self.warning]), *Left(far=self.noisy).warnings, *antennas

    def as_json(self) -> str:
        return json.dumps({**dataclasses.asdict(self), "warning": self.warning, "warnings": self.warnings}, default=str)

    def __str__(self) -> str:
        if self.output is None:
            written = "dry run: no flags written" if self.reports else "dry run: nothing written"
        elif self.backup is None:
            written = f"mask written to {self.output}"
        else:
            written = f"FLAG updated; `rfijax restore` puts back the earlier flags, saved as {self.backup}"
        before, after = (count / self.samples for count in (self.flagged_before, self.flagged_after))
        lines = (
            f"{self.file} ({self.format}, {self.column})",
            f"{self.method}: {before:.2%} -> {after:.2%} of {self.samples:,} samples flagged, in {self.seconds:.1f} s",
            self.keep_reason
            and f"keeps {', '.join(self.keep) or 'only the steady continuum'} ({self.keep_reason}; --keep chooses)",
            *(f"kept: {thing}" for thing in self.kept[:_LISTED]),
            len(self.kept) > _LISTED and f"kept: {len(self.kept) - _LISTED} more, which --json lists",
            self.protected and f"steady lines protected: {_listed(self.protected)}",
            self.static and f"always flagged: {_listed(self.static)}",
            self.flagged_antennas and f"antennas flagged: {listed(self.flagged_antennas)}",
            written,
            self.reports and f"report: {', '.join(map(str, self.reports))}",
            *(f"warning: {text}" for text in self.warnings),
        )
        return "\n  ".join(printable(line) for line in lines if line)


def _listed(ranges: tuple[tuple[float, float], ...]) -> str:
    shown = ", ".join(f"{low / 1e6:.10g} to {high / 1e6:.10g} MHz" for low, high in ranges[:_LISTED])
    return shown + (f" and {len(ranges) - _LISTED} more" if len(ranges) > _LISTED else "")


def _span(low: float, high: float, style: str) -> str:
    return f"{low:{style}}" if low == high else f"{low:{style}} to {high:{style}}"
