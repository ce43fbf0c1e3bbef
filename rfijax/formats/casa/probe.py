"""Lets a second process open each table first, since damage to a header can make casacore crash the one that does.

One such process serves all of this one's tables. It runs this file as a script, which must import nothing of rfijax.
"""

import atexit
import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

_CPU_SECONDS = 60  # for one table; a sound one takes milliseconds, however slow its disk

_guard = threading.Lock()
_servers: dict[int, "subprocess.Popen[bytes]"] = {}  # by the process that started it, since a fork needs its own
_sound: set[int] = set()  # hashes of the tables that passed, as their files then were


def start() -> None:
    """Start the second process now, so that it is ready when it is needed."""
    with _guard, contextlib.suppress(OSError):
        _server()


def check(path: Path) -> None:
    """Refuse the table at the absolute `path` if it crashes casacore.

    An unchanged table is tried only once. So the second process never waits for a lock that this one has taken since.
    """
    files = [file.stat() for file in sorted(path.glob("table.[dfm]*")) if file.exists()]
    state = hash((path, *((file.st_ino, file.st_size, file.st_ctime_ns) for file in files)))
    with _guard:
        # An earlier table may have harmed the process without ending it, so only a new one's crash counts.
        if state not in _sound and _crash(path) and (cause := _crash(path)):
            raise ValueError(f"is damaged: casacore crashes on its table.dat or another header ({cause})")
        _sound.add(state)


def _crash(path: Path) -> str | None:
    try:
        server, answer = _server(), b""
    except OSError:  # a limit on processes, say, is no reason to refuse a table
        return None
    assert server.stdin and server.stdout
    try:
        with contextlib.suppress(BrokenPipeError):
            server.stdin.write(f"{json.dumps(str(path))}\n".encode())
            answer = server.stdout.read(1)
    except BaseException:  # such as Ctrl-C, after which the next table would get this one's answer
        _stop()
        raise
    if not answer:
        server.wait()
        _stop()
    return signal.strsignal(-server.returncode) if not answer and server.returncode < 0 else None


def _server() -> "subprocess.Popen[bytes]":
    if os.getpid() not in _servers:
        search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        _servers[os.getpid()] = subprocess.Popen(
            [sys.executable, "-P", __file__],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": search_path, "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,  # out of Ctrl-C's reach; it ends when its input does
        )
    return _servers[os.getpid()]


@atexit.register
def _stop() -> None:
    if server := _servers.pop(os.getpid(), None):
        with server:
            server.kill()


def _try(path: str) -> None:
    """Read the headers, and the first and last cell of each column. Errors are left for rfijax to meet and explain."""
    from casacore import tables

    with contextlib.suppress(Exception), tables.table(path, lockoptions="usernoread", ack=False) as table:
        table.getdesc()
        if table.partnames() != [table.name()]:  # its parts are tried on their own
            return
        for manager in table.getdminfo().values():
            # Tiles may be large, and rfijax checks their headers itself. Sisco would unpack the whole column.
            if not manager["TYPE"].startswith(("Tiled", "Sisco")):
                for column in manager["COLUMNS"]:
                    with contextlib.suppress(Exception):
                        table.getcell(column, 0)
                        table.getcell(column, table.nrows() - 1)


def _serve() -> None:
    import resource

    import casacore.tables  # noqa: F401 (while no table is waiting)

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    answers = os.dup(sys.stdout.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # casacore prints too
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
        _try(json.loads(line))
        os.write(answers, b".")


if __name__ == "__main__":
    _serve()
