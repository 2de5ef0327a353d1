"""Cache keys. They are worked out from source text, so a look-up traces and compiles nothing.

A key holds no absolute path and no line ending, so a bundle is good on another machine.
"""

import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import FunctionType, MethodType

import numpy as np

from npu_ops.aie_cores import CORES_FOLDER
from npu_ops.toolchain.program import ArrayProgram

DIGEST_DIGITS = 24

_INCLUDE = re.compile(r'^\s*#\s*include\s*["<](.+?)[">]', re.MULTILINE)
_IMPORT = re.compile(
    r"^\s*(?:from|import) (npu_ops\.(?:designs|hardware|toolchain)[\w.]*)", re.MULTILINE
)
_EMITTER = Path(__file__).with_name("emit.py")


def digest(parts: Iterable[object]) -> str:
    """Of strings, bytes, numbers and containers of them: anything that its repr describes."""
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()[:DIGEST_DIGITS]


def program_key(program: ArrayProgram) -> str:
    """Changes with the chip, the design, the front end, the cores and their defines."""
    return digest([cores_key(program), _describe(program.design), python_key(_EMITTER)])


def cores_key(program: ArrayProgram) -> str:
    """Changes with the chip, the cores' source, the headers that it includes and its defines."""
    texts = [_read(path) for path in core_sources(program)]
    return digest([program.chip, sorted(program.defines.items()), texts])


def core_sources(program: ArrayProgram) -> list[Path]:
    """The program's source, then each of our headers that it could reach, whatever is defined."""
    return _reachable(program.source.resolve(), _included)


def _included(source: Path) -> Iterator[Path]:
    for name in _INCLUDE.findall(_read(source)):
        candidates = (folder / name for folder in (source.parent, CORES_FOLDER))
        yield from (path.resolve() for path in candidates if path.is_file())


# A process runs the Python that it first imported, whatever is edited afterwards.
@cache
def python_key(source: Path) -> str:
    return digest(map(_read, _reachable(source, _imported)))


def _imported(source: Path) -> Iterator[Path]:
    for name in _IMPORT.findall(_read(source)):
        if (spec := find_spec(name)) and spec.origin:
            path = Path(spec.origin)
            is_package = spec.submodule_search_locations is not None
            yield from sorted(path.parent.glob("*.py"), key=str) if is_package else [path]


def _reachable(first: Path, uses: Callable[[Path], Iterable[Path]]) -> list[Path]:
    found = [first]
    for path in found:
        found += [used for used in dict.fromkeys(uses(path)) if used not in found]
    return found


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="surrogateescape")


def _describe(value: object) -> object:
    """A design as plain data: the source of each function in it, and every value bound to one."""
    match value:
        case partial():
            return _describe([value.func, value.args, value.keywords])
        case MethodType():
            return _describe([value.__func__, value.__self__])
        case FunctionType():
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            bound = [[c for c in cells if c is not value], value.__defaults__, value.__kwdefaults__]
            place = value.__qualname__, value.__code__.co_firstlineno
            return _module_key(value.__module__), place, _describe(bound)
        case np.ndarray():
            return str(value.dtype), value.shape, value.tobytes()
        case Mapping():
            return _describe(list(value.items()))
        case set() | frozenset():
            return sorted(repr(_describe(item)) for item in value)
        case list() | tuple():
            return _module_key(type(value).__module__), [_describe(item) for item in value]
        case Path():
            return value.name
        case _ if is_dataclass(value) and not isinstance(value, type):
            state = {field.name: getattr(value, field.name) for field in fields(value)}
            return _module_key(type(value).__module__), _describe(state)
    return repr(value)


def _module_key(name: str) -> str:
    source = getattr(sys.modules.get(name), "__file__", None)
    return python_key(Path(source)) if source else name
