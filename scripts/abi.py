#!/usr/bin/env python3
"""Compares the ABI of the stable headers and the library with its record, or renews the record.

    scripts/abi.py check build/lib/libengine.so
    scripts/abi.py record build/lib/libengine.so

The compiler supplies every type, offset and value; this file only finds the names.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HEADERS = Path("engine/include")
RECORD = Path("tests/abi/record.txt")
FIRST_SIZES = Path("engine/api/first_sizes.h")

# From a name such as "field moe_target.device" to what must stay true of it.
Abi = dict[str, str]

PROBE = """
#include <cxxabi.h>
#include <stdio.h>
#include <typeinfo>
template <typename T> const char* Spelt() {
  return abi::__cxa_demangle(typeid(T).name(), nullptr, nullptr, nullptr);
}
#define FUNCTION(f) printf("function " #f ": %s\\n", Spelt<decltype(f)>());
#define TYPE(t) printf("type " #t ": %s\\n", Spelt<t>());
#define VALUE(v) printf("value " #v ": %lld\\n", (long long)v);
#define SIZE(kind, t) printf(#kind " " #t ": %zu\\n", sizeof(t));
#define FIELD(t, f) printf("field " #t "." #f ": %zu, %zu bytes, %s\\n", \\
                           offsetof(t, f), sizeof(t::f), Spelt<decltype(t::f)>());
"""


def output_of(*command: str | Path, given: str = "") -> str:
    return subprocess.run(
        command, input=given, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def includes(root: Path) -> str:
    """Every C header at the top of the public folder is stable."""
    names = sorted(path.name for path in (root / HEADERS / "engine").glob("*.h"))
    return "".join(f'#include "engine/{name}"\n' for name in names if name != "engine.h")


def own_text(preprocessed: str, folder: Path) -> str:
    """What the headers under the folder contribute, on one line."""
    parts = re.split(r'^# \d+ "([^"]*)".*$', preprocessed, flags=re.MULTILINE)
    pairs = zip(parts[1::2], parts[2::2], strict=True)
    text = " ".join(part for file, part in pairs if Path(file).is_relative_to(folder))
    return " ".join(text.replace('__attribute__((visibility("default")))', "").split())


def declared_name(declaration: str) -> str:
    match = re.fullmatch(r"[^(]*\(\*(\w+)\)\(.*\)|[^(,:]*\b(\w+)(?:\[\w+\])*", declaration.strip())
    if match is None:
        sys.exit(f"cannot tell what this declares: {declaration}")
    return match[1] or match[2]


def questions(text: str) -> Iterator[str]:
    """A line of the probe for each thing that the text declares."""
    for statement in re.findall(r" ?((?:[^;{]|\{[^}]*\})+);", text):
        if match := re.fullmatch(r"typedef struct \w+ \{(.*)\} (\w+)", statement):
            yield f"SIZE(struct, {match[2]})"
            for field in match[1].split(";")[:-1]:
                yield f"FIELD({match[2]}, {declared_name(field)})"
        elif match := re.fullmatch(r"(?:typedef )?enum [^{]*\{(.*)\} ?(\w*)", statement):
            if match[2]:
                yield f"SIZE(enum, {match[2]})"
            yield from (f"VALUE({name})" for name in re.findall(r"(?:^|,) ?(\w+)", match[1]))
        elif re.fullmatch(r"struct \w+|typedef struct (\w+) \1", statement):
            continue  # A handle has no layout.
        elif statement.startswith("typedef "):
            yield f"TYPE({declared_name(statement)})"
        elif match := re.fullmatch(r"[^(]*\b(\w+)\(.*\)", statement):
            yield f"FUNCTION({match[1]})"
        else:
            sys.exit(f"cannot tell what this declares: {statement}")


def parse(text: str) -> Abi:
    lines = (line.partition(": ") for line in text.splitlines() if not line.startswith("#"))
    return {name: fact for name, _, fact in lines}


def measure(root: Path, library: Path, compiler: list[str]) -> Abi:
    compiler = [*compiler, f"-I{root / HEADERS}"]
    source = includes(root)
    preprocessed = output_of(*compiler, "-E", "-xc", "-", given=source)
    body = "\n".join(questions(own_text(preprocessed, root / HEADERS / "engine")))
    with tempfile.TemporaryDirectory() as folder:
        probe = Path(folder) / "probe"
        output_of(
            *compiler, "-xc++", "-", "-o", probe, given=f"{source}{PROBE}int main(){{{body}}}"
        )
        abi = parse(output_of(probe))
    symbols = output_of("nm", "--dynamic", "--defined-only", library)
    versions = dict(re.findall(r" T (\w+)@@(\w+)", symbols))
    for name in abi:
        if name.startswith("function "):
            abi[name] += ", " + versions.get(name.removeprefix("function "), "not exported")
    return abi


def may_grow(abi: Abi, struct: str) -> bool:
    return abi.get(f"field {struct}.struct_size", "").startswith("0,")


def breaks(recorded: Abi, now: Abi) -> Iterator[str]:
    for name, fact in recorded.items():
        kind, subject = name.split()
        if name not in now:
            yield f"{name} is gone"
        elif kind == "struct" and may_grow(recorded, subject) and int(now[name]) > int(fact):
            continue
        elif now[name] != fact:
            yield f"{name} was [{fact}] and is [{now[name]}]"
    # An old program leaves anything in its padding.
    for name, fact in now.items():
        if name not in recorded and (match := re.fullmatch(r"field (\w+)\.\w+", name)):
            size = int(recorded.get(f"struct {match[1]}", 0))
            if int(fact.partition(",")[0]) < size:
                yield f"{name} is new, but lies within the recorded {size} bytes"


def first_sizes(root: Path, abi: Abi, anew: bool) -> str:
    structs = (name.split()[1] for name in abi if name.startswith("struct "))
    sizes = {struct: abi[f"struct {struct}"] for struct in structs if may_grow(abi, struct)}
    if not anew:
        sizes.update(re.findall(r"kFirstSize<(\w+)> = (\d+)", (root / FIRST_SIZES).read_text()))
    rows = "".join(
        f"template <>\ninline constexpr size_t kFirstSize<{struct}> = {size};\n"
        for struct, size in sorted(sizes.items())
    )
    return (
        f"#pragma once\n\n// Written by scripts/abi.py.\n\n{includes(root)}\n"
        "namespace moe::api {\n\n"
        "// The size with which a struct was first recorded: the least that a program gives.\n"
        "template <typename Struct>\ninline constexpr size_t kFirstSize = sizeof(Struct);\n\n"
        f"{rows}\n}}  // namespace moe::api\n"
    )


def write_if_changed(path: Path, text: str) -> None:
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("action", choices=["check", "record"])
    parser.add_argument("library", type=Path)
    parser.add_argument("--anew", action="store_true", help="forget the record: a new ABI begins")
    parser.add_argument("--root", type=Path, default=Path(__file__).parent.parent)
    parser.add_argument("--compiler", default="c++")
    parser.add_argument("--dlpack", default="/usr/include", help="the folder that holds dlpack/")
    options = parser.parse_args()
    if options.anew and options.action != "record":
        parser.error("--anew goes with record")

    root = options.root.resolve()
    now = measure(root, options.library, [options.compiler, f"-I{options.dlpack}"])
    recorded = {} if options.anew else parse((root / RECORD).read_text())
    faults = list(breaks(recorded, now))
    faults += [f"{name} is not in the library" for name in now if "not exported" in now[name]]
    if faults:
        sys.exit("\n".join(["programs built with the recorded ABI would break:", *faults]))
    print(f"{len(recorded)} recorded facts hold, and {len(now) - len(recorded)} are new")
    if options.action == "record":
        heading = "# Written by scripts/abi.py. A field has its offset, size and type.\n"
        lines = "".join(f"{name}: {fact}\n" for name, fact in now.items())
        write_if_changed(root / RECORD, heading + lines)
        write_if_changed(root / FIRST_SIZES, first_sizes(root, now, options.anew))


if __name__ == "__main__":
    main()
