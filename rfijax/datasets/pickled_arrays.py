"""Reads a pickled list of NumPy arrays without unpickling it.

The opcodes are interpreted here, and only those that spell lists and arrays of numbers: no name in the file is imported
or called. The arrays are views of the mapped file, so its size does not matter.
"""

import dataclasses
import mmap
import pickle
import pickletools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from rfijax.formats.observation import file_errors

# The opcodes that hold an array's bytes, and the size of the length that follows each.
_BULK = {pickle.BINBYTES: 4, pickle.BINBYTES8: 8, pickle.BYTEARRAY8: 8}
_LITERAL = re.compile(r"BULK|NONE|(BIN)?INT[12]?|LONG1?|(SHORT_)?(BIN)?(UNICODE|STRING|BYTES)")
_NAMES = re.compile(
    r"numpy (dtype|ndarray)|numpy\._?core\.(multiarray _reconstruct|numeric _frombuffer)"
    r"|_codecs encode|(__builtin__|builtins) bytes"
)


@dataclasses.dataclass
class _Call:
    """What the pickle would call, and the state that it would give the result."""

    name: str
    arguments: tuple[Any, ...]
    state: Any = None


def read_arrays(path: Path) -> list[np.ndarray]:
    """The read-only arrays in the list or tuple that is pickled at `path`, by any version of NumPy."""
    with file_errors(path), path.open("rb") as file:
        try:
            return [_array(item) for item in _interpret(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))]
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError) as error:
            raise ValueError(f"is not a whole pickled list of arrays of numbers: {error}") from error


def _opcodes(file: mmap.mmap) -> Iterator[tuple[str, Any]]:
    """Names and arguments. Bulk bytes are stepped over, where `pickletools` would copy them."""
    parsed = pickletools.genops(file)  # type: ignore[arg-type]
    while True:
        start = file.tell() + 1
        if width := _BULK.get(file[start - 1 : start]):
            size = int.from_bytes(file[start : start + width], "little")
            if start + width + size > len(file):
                raise ValueError("it is truncated")
            file.seek(start + width + size)
            yield "BULK", memoryview(file)[start + width : start + width + size]
        else:
            opcode, argument, _ = next(parsed)
            yield opcode.name, argument


def _interpret(file: mmap.mmap) -> Any:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def take(start: int) -> list[Any]:
        items = stack[start:]
        del stack[start:]
        return items

    for name, argument in _opcodes(file):
        match name:
            case "STOP":
                break
            case "PROTO" | "FRAME":
                pass
            case "MARK":
                marks.append(len(stack))
            case "NEWTRUE" | "NEWFALSE":
                stack.append(name == "NEWTRUE")
            case "EMPTY_LIST" | "EMPTY_TUPLE":
                stack.append([])
            case "LIST" | "TUPLE":
                stack.append(take(marks.pop()))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(take(-int(name[-1])))
            case "APPEND" | "APPENDS":
                items = take(-1 if name == "APPEND" else marks.pop())
                stack[-1].extend(items)
            case "MEMOIZE" | "PUT" | "BINPUT" | "LONG_BINPUT":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "GET" | "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "GLOBAL" | "STACK_GLOBAL":
                wanted = argument or " ".join(take(-2))
                if not _NAMES.fullmatch(wanted):
                    raise ValueError(f"it refers to {wanted.replace(' ', '.')}")
                stack.append(wanted.split()[1])
            case "REDUCE":
                stack.append(_Call(*take(-2)))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case _ if _LITERAL.fullmatch(name):
                stack.append(argument)
            case _:
                raise ValueError(f"it uses the opcode {name}")
    return stack.pop()


def _array(call: Any) -> np.ndarray:
    match call:
        case _Call("_reconstruct", _, [_, shape, dtype, fortran, content]):
            return _flat(content, dtype).reshape(shape, order="F" if fortran else "C")
        case _Call("_frombuffer", [content, dtype, shape, "K", axes]):
            return _flat(content, dtype).reshape(shape).transpose(axes)
        case _Call("_frombuffer", [content, dtype, shape, order, *_]):
            return _flat(content, dtype).reshape(shape, order=order)
    raise ValueError("it holds something else")


def _flat(content: Any, dtype: _Call) -> np.ndarray:
    code, byte_order = dtype.arguments[0], dtype.state[1]
    if not re.fullmatch(r"[<>|=][biufc]\d+", byte_order + code):
        raise ValueError(f"it holds an array of type {code}")
    if isinstance(content, _Call):  # Before protocol 3, bytes are spelt as text.
        content = content.arguments[0] if content.arguments else b""
    return np.frombuffer(content.encode("latin1") if isinstance(content, str) else content, byte_order + code)
