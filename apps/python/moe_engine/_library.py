"""Finds and loads libengine, and turns its errors into exceptions and its handles into objects."""

import atexit
import ctypes
import functools
import logging
import operator
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NoReturn, SupportsIndex

from . import _abi
from ._errors import ERROR_OF_CODE, Error, InvalidArgumentError, NotFoundError, UnsupportedError

_FILE_NAME = "libengine.so.1"
_ERRORS = {getattr(_abi, code): error for code, error in ERROR_OF_CODE.items()}


def _find() -> str:
    if chosen := os.environ.get("ENGINE_LIBRARY"):
        return chosen
    package = Path(__file__).resolve().parent
    folders = [package]
    if package.parent.match("apps/python"):
        folders.append(package.parents[2] / "build/lib")
    paths = (folder / _FILE_NAME for folder in folders)
    return next((str(path) for path in paths if path.exists()), _FILE_NAME)


def _raise_if_set(error: _abi.ErrorPointer, *_: object) -> None:
    if error:
        kind = _ERRORS.get(library().moe_error_code(error), Error)
        message = library().moe_error_message(error).decode(errors="replace")
        library().moe_error_free(error)
        raise kind(message)


def _log(_: int | None, severity: int, message: int, length: int) -> None:
    level = logging.WARNING if severity >= _abi.MOE_WARNING else logging.INFO
    text = ctypes.string_at(message, length).decode(errors="replace")
    logging.getLogger("moe_engine").log(level, "%s", text)


_LOG_CALLBACK = _abi.moe_log_callback(_log)


@functools.cache
def library() -> ctypes.CDLL:
    """Its functions raise in place of returning a moe_error, and release the GIL."""
    path = _find()
    try:
        loaded = ctypes.CDLL(path)
    except OSError as cause:
        raise NotFoundError(f"cannot load libengine ({cause}); set ENGINE_LIBRARY to it") from None
    for name, (result, *parameters) in _abi.FUNCTIONS.items():
        if (function := getattr(loaded, name, None)) is None:
            raise UnsupportedError(f"{path} is not libengine, or is too old: it lacks {name}")
        function.restype, function.argtypes = result, parameters
        if result is _abi.ErrorPointer:
            function.errcheck = _raise_if_set
    if (version := loaded.moe_abi_version()) < _abi.MOE_ABI_VERSION:
        raise UnsupportedError(f"{path} has ABI {version}, expected {_abi.MOE_ABI_VERSION}")
    loaded.moe_set_log_callback(_LOG_CALLBACK, None)
    atexit.register(loaded.moe_set_log_callback, _abi.moe_log_callback(), None)
    return loaded


def library_version() -> str:
    """The version of the libengine in use."""
    return str(library().moe_version().decode())


class Handle:
    """Owns the moe_KIND that the function `make` gives through its last parameter."""

    def __init__(self, kind: str, make: str, *arguments: object) -> None:
        self._as_parameter_ = ctypes.c_void_p()
        self._free = getattr(library(), f"moe_{kind}_free")
        getattr(library(), make)(*arguments, ctypes.byref(self._as_parameter_))

    def __del__(self) -> None:
        if self._as_parameter_:
            self._free(self._as_parameter_)

    def __reduce__(self) -> NoReturn:
        raise TypeError("what libengine holds cannot be copied or pickled")


def c_string(what: str, text: str | os.PathLike[str]) -> bytes:
    """C would read no further than a NUL."""
    if b"\0" in (encoded := os.fsencode(text)):
        raise InvalidArgumentError(f"{what} holds a NUL character")
    return encoded


def c_int32s(what: str, values: Iterable[SupportsIndex]) -> list[int]:
    """ctypes would wrap a larger number around, and bytes would pass for small numbers."""
    if isinstance(values, str | bytes | bytearray) or not isinstance(values, Iterable):
        raise TypeError(f"{what}s are {type(values).__name__}, expected a list of integers")
    numbers = []
    for value in values:
        try:
            number = operator.index(value)
        except TypeError:
            raise TypeError(
                f"{what} {value!r} is {type(value).__name__}, expected an integer"
            ) from None
        if not -(2**31) <= number < 2**31:
            raise InvalidArgumentError(f"{what} {number} does not fit in 32 bits")
        numbers.append(number)
    return numbers
