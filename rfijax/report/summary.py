"""What flagging one file did, as numbers, as JSON and as text."""

import dataclasses
import json
from pathlib import Path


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
    output: Path | None  # the mask file, or the file itself; None after a dry run
    backup: str | None  # the flag version that holds the earlier flags, if they were updated in place
    seconds: float

    def as_json(self) -> str:
        return json.dumps(dataclasses.asdict(self), default=str)

    def __str__(self) -> str:
        if self.output is None:
            written = "dry run: nothing written"
        elif self.backup is None:
            written = f"mask written to {self.output}"
        else:
            written = f"FLAG updated; `rfijax restore` puts back the earlier flags, saved as {self.backup}"
        before, after = (count / self.samples for count in (self.flagged_before, self.flagged_after))
        return (
            f"{self.file} ({self.format}, {self.column})\n"
            f"  {self.method}: {before:.2%} -> {after:.2%} of {self.samples:,} samples flagged, "
            f"in {self.seconds:.1f} s\n"
            f"  {written}"
        )
