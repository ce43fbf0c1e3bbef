"""python -m bench [PART...] [flags]

Times rfijax and its peers in turn on the same data, and writes JSON. The parts are flaggers, wide, lenet, networks,
readers, commands, memory and imaging. "device" stands for the first four, which need no file format's library.
With none named, all are run. A peer that is not installed is left out.
"""

import importlib
import json
import os
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

from absl import flags

from rfijax import RfijaxError, UsageError, runtime
from rfijax.cli import parsing

DEVICE = ("flaggers", "wide", "lenet", "networks")
PARTS = (*DEVICE, "readers", "commands", "memory", "imaging")
SELECTIVE = ("commands", "imaging")  # their `run` also takes a test of a row's label


def main(argv: list[str]) -> int:
    values = flags.FlagValues()
    flags.DEFINE_integer("repeats", 2, "Timed runs of each contender.", lower_bound=1, flag_values=values)
    flags.DEFINE_string("output", "bench.json", "Where the JSON goes. Its other parts are kept.", flag_values=values)
    flags.DEFINE_string("scratch", None, "A folder with 12 GB free. Default: the temporary one.", flag_values=values)
    only = f"For {' and '.join(SELECTIVE)}: measure only the rows whose label starts so, and keep the others."
    flags.DEFINE_multi_string("only", [], only, flag_values=values)
    parsing.define_platform(values)
    names = parsing.parse(values, argv, __doc__) or PARTS
    parts = [part for name in names for part in (DEVICE if name == "device" else [name])]
    if not set(parts) <= set(PARTS):
        raise UsageError(f"the parts are {', '.join(PARTS)} and device")
    if values.only and not set(parts) <= set(SELECTIVE):
        raise UsageError(f"--only is for the parts {' and '.join(SELECTIVE)}")
    tempfile.tempdir = values.scratch
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch and the commands share the GPU
    runtime.start(values.platform)

    import jax

    from bench import machine

    output, failed = Path(values.output), False
    results = json.loads(output.read_text()) if output.exists() else {}
    for part in parts:
        records = results.setdefault(jax.default_backend(), {})
        if not (values.only and part in records):
            ceilings = {} if part == "imaging" else {"ceilings": machine.ceilings()}
            records[part] = {"machine": machine.machine(), **ceilings, "repeats": values.repeats, "rows": []}
        record = records[part]
        selection = [lambda label: label.startswith(tuple(values.only))] if values.only else []
        try:
            for row in importlib.import_module(f"bench.{part}").run(values.repeats, *selection):
                if row.get("peer_rate"):
                    row["ratio"] = row["rfijax"] / row["peer_rate"]
                if "flops" in row:
                    row["limit"] = machine.limit(row.get("executed_flops", row["flops"]), row.get("bytes", 0))
                if record["machine"] != machine.machine():
                    row["machine"] = machine.machine()
                row = {name: _rounded(value) for name, value in row.items()}
                record["rows"] = _with_row(record["rows"], row) if values.only else [*record["rows"], row]
                print(part, json.dumps(row), flush=True)
                output.write_text(json.dumps(results, indent=1) + "\n")
        except Exception:  # time on an accelerator is too scarce to lose the other parts
            traceback.print_exc()
            failed = True
    return int(failed)


def _with_row(rows: list[dict[str, Any]], new: dict[str, Any]) -> list[dict[str, Any]]:
    """`new` takes the place of the row with its label and case, or else comes last."""
    return list({(row["path"], row.get("case")): row for row in (*rows, new)}.values())


def _rounded(value: Any) -> Any:
    return float(f"{value:.6g}") if isinstance(value, float) else value


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except RfijaxError as error:
        sys.exit(f"bench: {error}")
