"""A finished report, as its reader gets it: the numbers, their JSON and their text."""

import json

import rfijax
from rfijax.report import leftovers
from rfijax.report.tables import KIND, Tables, numbers
from rfijax.report.text import as_text

FORMAT_VERSION = 1


class Report(Tables):
    """How much of a file is flagged before and after. `str` gives the text."""

    def as_json(self) -> str:
        content = {
            "kind": KIND,
            "format_version": FORMAT_VERSION,
            "rfijax_version": rfijax.__version__,
            "file": str(self.file),
            **{name: getattr(self, name) for name in ("format", "column", "before", "after")},
            **numbers(self.counts),
            "by_channel": [window.as_dict() for window in self.by_channel],
            **{name: getattr(self, name).as_dict() for name in ("by_time", "by_antenna", "by_baseline", "by_scan")},
            **leftovers.as_dict(self),
        }
        return json.dumps(content, default=lambda array: array.tolist())

    def __str__(self) -> str:
        return as_text(self)
