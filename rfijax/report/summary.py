"""What flagging one file did, as numbers, as JSON and as text."""

import dataclasses
import json
from pathlib import Path

from rfijax.arguments import printable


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
    keep_reason: str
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

    def as_json(self) -> str:
        return json.dumps({**dataclasses.asdict(self), "warning": self.warning}, default=str)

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
            self.protected and f"steady lines protected: {_listed(self.protected)}",
            self.static and f"always flagged: {_listed(self.static)}",
            written,
            self.reports and f"report: {', '.join(map(str, self.reports))}",
            self.warning and f"warning: {self.warning}",
        )
        return "\n  ".join(printable(line) for line in lines if line)


def _listed(ranges: tuple[tuple[float, float], ...]) -> str:
    shown = ", ".join(f"{low / 1e6:.10g} to {high / 1e6:.10g} MHz" for low, high in ranges[:5])
    return shown + (f" and {len(ranges) - 5} more" if len(ranges) > 5 else "")
