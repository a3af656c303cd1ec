"""The names that C++ files declare, which decide whether they can be read end to end as one."""

import functools
import re
from pathlib import Path

# A name that a file declares outside any class or function. Formatted code has it in column 0.
DECLARATION = re.compile(
    r"^(?!namespace \S+ \{|TEST|INSTANTIATE|static_assert|extern)(?:template <.*?> )?"
    r"\w.*?(?<![:\w])(?!__launch_bounds__|const |noexcept )(\w+)(?:[({;[]| [={:]| final)",
    re.MULTILINE,
)
USING = re.compile(r"^using [\w:]+::(\w+);", re.MULTILINE)
PLAIN_ENUM = re.compile(r"^enum (?!class )[^{;]*\{(.*?)\};", re.MULTILINE | re.DOTALL)
ENUMERATOR = re.compile(r"\bk[A-Z]\w*")
ANONYMOUS = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.MULTILINE | re.DOTALL)
WORD = re.compile(r"\w+")
INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
INCLUDE_ROOTS = (".", "apps", "engine/include")


def declared_in(text: str) -> frozenset[str]:
    enumerators = (name for body in PLAIN_ENUM.findall(text) for name in ENUMERATOR.findall(body))
    return frozenset((*DECLARATION.findall(text), *USING.findall(text), *enumerators))


def stands_alone(text: str) -> bool:
    """Highway includes such a file in itself."""
    return "foreach_target.h" in text


@functools.cache
def headers_of(file: Path) -> frozenset[Path]:
    """The project's headers that a file includes, at any depth."""
    named = (
        Path(root, name) for name in INCLUDE.findall(file.read_text()) for root in INCLUDE_ROOTS
    )
    direct = frozenset(filter(Path.is_file, named))
    return direct.union(*map(headers_of, direct))


@functools.cache
def words_of(file: Path) -> frozenset[str]:
    return frozenset(WORD.findall(file.read_text()))


@functools.cache
def declared_by(file: Path) -> frozenset[str]:
    return declared_in(file.read_text())


def words_of_headers(file: Path) -> frozenset[str]:
    return frozenset(word for header in headers_of(file) for word in words_of(header))


def declared_by_headers(file: Path) -> frozenset[str]:
    return frozenset(name for header in headers_of(file) for name in declared_by(header))


@functools.cache
def private_names(file: Path) -> frozenset[str]:
    """The names in a file's unnamed namespaces, but for those that may mean something else too."""
    parts = ANONYMOUS.findall(file.read_text())
    names = frozenset(name for part in parts for name in declared_in(part))
    return names - words_of_headers(file)
