"""unity.py STEM FILE...

Writes STEM_0.cc, STEM_1.cc and so on, each of which includes files whose names do not clash, and
prints their paths as a CMake list.
"""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from names import Scope, private_names, scope_of, stands_alone

# Larger groups would leave cores idle at the end of a build.
GROUP_BYTES = 120_000
# Each op's file and each family's has functions of these names, so a macro numbers them.
HOOKS = frozenset({"Configure", "Estimate", "Gradient", "Infer"})


@dataclass
class Group:
    files: list[Path]
    size: int
    scope: Scope

    def takes(self, other: "Group") -> bool:
        return self.size + other.size <= GROUP_BYTES and self.scope.admits(other.scope)

    def add(self, other: "Group") -> None:
        self.files += other.files
        self.size += other.size
        self.scope.add(other.scope)

    def text(self, folder: Path) -> str:
        """Its paths are relative, unlike those of CMake's unity files, so ccache serves a clone."""
        lines = []
        for number, file in enumerate(self.files):
            hooks = sorted(HOOKS & private_names(file))
            lines += [f"#define {hook} {hook}{number}" for hook in hooks]
            lines.append(f'#include "{os.path.relpath(file, folder)}"')
            lines += [f"#undef {hook}" for hook in hooks]
        return "\n".join(lines) + "\n"


def group_of(file: Path) -> Group:
    text = file.read_text()
    size = GROUP_BYTES if stands_alone(text) else len(text)
    return Group([file], size, scope_of(file, HOOKS & private_names(file)))


def main() -> None:
    groups: list[Group] = []
    for file in map(group_of, map(Path, sys.argv[2:])):
        if group := next((group for group in groups if group.takes(file)), None):
            group.add(file)
        else:
            groups.append(file)
    paths = [Path(f"{sys.argv[1]}_{number}.cc") for number in range(len(groups))]
    for path, group in zip(paths, groups, strict=True):
        text = group.text(path.parent)
        path.parent.mkdir(exist_ok=True)
        if not path.exists() or path.read_text() != text:
            path.write_text(text)
    print(*paths, sep=";", end="")


if __name__ == "__main__":
    main()
