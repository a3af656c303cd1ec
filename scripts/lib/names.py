"""The names that C++ files declare, which decide whether they can be read end to end as one."""

import functools
import re
from dataclasses import dataclass
from pathlib import Path

# A name that a file declares outside any class or function. Formatted code has it in column 0.
DECLARATION = re.compile(
    r"^(?!namespace \S+ \{|TEST|INSTANTIATE|static_assert|extern|using enum|(?:class|struct) \w+;)"
    r"(?:template <.*?> )?\w.*?(?<![:\w])"
    r"(?!__launch_bounds__|alignas|const |noexcept )(\w+)(?:[({;[]| [={:]| final)",
    re.MULTILINE,
)
USING = re.compile(r"^using [\w:]+::(\w+);", re.MULTILINE)
USING_ENUM = re.compile(r"^using enum (?:\w+::)*(\w+);", re.MULTILINE)
ALIAS = re.compile(r"^(?:using|namespace) (\w+) = .*;", re.MULTILINE)
TYPE = re.compile(r"^(?:struct|class|enum class) (\w+)[^;\n]*\{", re.MULTILINE)
PLAIN_ENUM = re.compile(r"^enum (?!class )[^{;]*\{(.*?)\};", re.MULTILINE | re.DOTALL)
ENUMERATOR = re.compile(r"\bk[A-Z]\w*")
ANONYMOUS = re.compile(r"^namespace \{$.*?^\}  // namespace$", re.MULTILINE | re.DOTALL)
WORD = re.compile(r"\w+")
QUALIFIED = re.compile(r"::(\w+)")
INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
INCLUDE_ROOTS = (".", "apps", "engine/include")

# For each name, the files that declare it, or the line that makes it stand for something else.
Meanings = dict[str, frozenset[Path | str]]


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


@functools.cache
def types_of(file: Path) -> frozenset[str]:
    return frozenset(TYPE.findall(file.read_text()))


def enumerators_of(enum: str, file: Path) -> list[str]:
    text = "".join(each.read_text() for each in (file, *headers_of(file)))
    bodies = re.findall(rf"enum (?:class )?{enum}\b[^{{;]*\{{(.*?)\}};", text, re.DOTALL)
    return ENUMERATOR.findall("".join(bodies))


def unnamed_in(file: Path) -> frozenset[str]:
    """What the file declares in unnamed namespaces."""
    parts = ANONYMOUS.findall(file.read_text())
    return frozenset(name for part in parts for name in declared_in(part))


@functools.cache
def private_names(file: Path) -> frozenset[str]:
    """The names that can be changed throughout a file, since they mean nothing else there."""
    return unnamed_in(file) - words_of_headers(file) - set(QUALIFIED.findall(file.read_text()))


@dataclass
class Scope:
    """The names of some files that are read end to end."""

    seen: Meanings  # Declared anywhere, their headers included.
    reserved: set[str]  # Those that may mean nothing else in another file.

    def admits(self, other: "Scope") -> bool:
        shared = (self.reserved | other.reserved) & self.seen.keys() & other.seen.keys()
        return all(self.seen[name] == other.seen[name] for name in shared)

    def add(self, other: "Scope") -> None:
        self.reserved |= other.reserved
        for name, meaning in other.seen.items():
            self.seen[name] = self.seen.get(name, meaning) | meaning


def scope_of(file: Path, renamed: frozenset[str]) -> Scope:
    text = file.read_text()
    included: Meanings = {}
    for header in headers_of(file):
        for name in declared_by(header):
            included[name] = included.get(name, frozenset()) | {header}
    # Its other declarations define what a header has declared.
    names = (unnamed_in(file) | (declared_by(file) - included.keys())) - renamed
    own: Meanings = dict.fromkeys(names, frozenset({file}))
    # Two files that have the same alias, or import the same thing, agree on that name.
    for alias in ALIAS.finditer(text):
        if alias[1] in own:
            own[alias[1]] = frozenset({alias[0]})
    for using in USING.finditer(text):
        own[using[1]] = included.get(using[1], frozenset({using[0]}))
    for enum in USING_ENUM.findall(text):
        own |= dict.fromkeys(enumerators_of(enum, file), frozenset({enum}))
    return Scope(included | own, set(own).union(*map(types_of, headers_of(file))))
