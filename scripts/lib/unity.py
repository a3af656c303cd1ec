"""Prints a group's number for each C++ file, as a CMake list. No names clash within a group."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

from names import ANONYMOUS, declared_by_headers, declared_in, stands_alone

# Larger groups would leave cores idle at the end of a build.
GROUP_BYTES = 120_000


@dataclass
class Group:
    size: int = 0
    private: set[str] = field(default_factory=set)  # Declared in unnamed namespaces.
    seen: set[str] = field(default_factory=set)  # Declared anywhere, its headers included.

    def takes(self, other: "Group") -> bool:
        apart = self.private.isdisjoint(other.seen) and self.seen.isdisjoint(other.private)
        return apart and self.size + other.size <= GROUP_BYTES

    def add(self, other: "Group") -> None:
        self.size += other.size
        self.private |= other.private
        self.seen |= other.seen


def group_of(file: Path) -> Group:
    text = file.read_text()
    private = {name for part in ANONYMOUS.findall(text) for name in declared_in(part)}
    seen = {*declared_in(text), *declared_by_headers(file)}
    return Group(GROUP_BYTES if stands_alone(text) else len(text), private, seen)


def main() -> None:
    groups: list[Group] = []
    numbers = []
    for file in map(group_of, map(Path, sys.argv[1:])):
        number = next((i for i, group in enumerate(groups) if group.takes(file)), len(groups))
        if number == len(groups):
            groups.append(Group())
        groups[number].add(file)
        numbers.append(str(number))
    print(";".join(numbers), end="")


if __name__ == "__main__":
    main()
