"""Runs clang-tidy on the given files of a configured build folder.

Most of clang-tidy's time goes on parsing headers, again for each file. So files of one kind are
first checked end to end, as one. A batch that fails, whether for a finding or because its files
do not go together, is halved until single files are left, and only their findings are reported.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from names import (
    USING,
    WORD,
    Scope,
    declared_in,
    headers_of,
    private_names,
    scope_of,
    stands_alone,
    words_of_headers,
)

BATCH_BYTES = 200_000
PLUGIN_SOURCE = Path(__file__).resolve().with_name("own_code.cc")
PLUGIN_FLAGS = ("-std=c++17", "-isystem/usr/lib/llvm-19/include")
HEADERS = (".h", ".cuh")
CUDA_FLAGS = (
    "-xcuda",
    "--cuda-host-only",
    "-nocudalib",
    "--cuda-gpu-arch=sm_90a",
    "-Wno-unknown-cuda-version",
    "-std=c++20",
    # nvcc defines these, and CuTe chooses its types by them.
    "-D__CUDACC_VER_MAJOR__=13",
    "-D__CUDACC_VER_MINOR__=0",
)
# A macro between files also ends the reach of readability-duplicate-include.
SEPARATOR = "#define MOE_NEXT_FILE\n#undef MOE_NEXT_FILE\n"

Flags = tuple[str, ...]


@dataclass
class Batch:
    kind: tuple[str, str, bool]
    flags: Flags  # Those of all its files, which differ only in paths and macros.
    files: list[Path]
    size: int
    scope: Scope

    def takes(self, other: "Batch") -> bool:
        has_room = self.size + other.size <= BATCH_BYTES
        return has_room and self.kind == other.kind and self.scope.admits(other.scope)

    def add(self, other: "Batch") -> None:
        self.flags = tuple(dict.fromkeys(self.flags + other.flags))
        self.files += other.files
        self.size += other.size
        self.scope.add(other.scope)


def clang_flags(source: Path, command: str, scratch: Path) -> Flags:
    """The part of a GCC or nvcc command that decides what the code means."""
    words = shlex.split(re.sub(r" -isystem[ =]", " -isystem", command))
    kept = tuple(word for word in words if word.startswith(("-I", "-isystem", "-D", "-std=")))
    if source.suffix != ".cu":
        return kept
    nvcc = next(Path(word) for word in words if word.endswith("nvcc"))
    toolkit = nvcc.resolve().parents[1]
    # Clang 19 still includes this header, which CUDA 13 no longer has. It lacks some intrinsics.
    loads = [f"T __ld{cache}(const T*)" for cache in ("ca", "cg", "cs")]
    intrinsics = (*loads, "void __stcs(T*, T)")
    (scratch / "texture_fetch_functions.h").write_text(
        "".join(f"template <typename T> __attribute__((device)) {each};\n" for each in intrinsics)
    )
    return (
        *kept,
        *CUDA_FLAGS,
        f"--cuda-path={toolkit}",
        f"-isystem{toolkit}/include/cccl",
        f"-isystem{scratch}",
    )


def read_database(build: Path, scratch: Path) -> dict[Path, Flags]:
    database = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        database[source] = clang_flags(source, entry["command"], scratch)
    return database


def choose_sources(files: list[Path], database: dict[Path, Flags]) -> list[Path]:
    """A header is checked through a source that includes it."""
    sources = {file for file in files if file in database}
    texts = {source: source.read_text() for source in database}
    for file in files:
        if file.suffix in HEADERS:
            line = f'{file.parent.name}/{file.name}"'
            readers = [source for source, text in texts.items() if line in text]
            if sources.isdisjoint(readers):
                sources.update(readers[:1])
        elif file not in database:
            print(f"no target of this build has {file}, so it is not checked", file=sys.stderr)
    return sorted(sources)


def joined_text(files: list[Path]) -> str:
    """The files end to end, with a suffix on each private name that means something in another."""
    texts = [file.read_text() for file in files]
    meanings = Counter(
        name
        for file, text in zip(files, texts, strict=True)
        for name in {*declared_in(text), *words_of_headers(file)}
    )
    for index, file in enumerate(files):
        if shared := [name for name in private_names(file) if meanings[name] > 1]:
            unqualified = rf"(?<![\w./])(?<!::)(?<!->)({'|'.join(shared)})\b"
            texts[index] = re.sub(unqualified, rf"\1_{index}", texts[index])
    return SEPARATOR.join(texts)


def batch_of(source: Path, flags: Flags) -> Batch:
    text = source.read_text()
    # In a batch, another file's use would hide that this one has none.
    counts = Counter(WORD.findall(text))
    has_idle_using = any(counts[name] == 1 for name in USING.findall(text))
    # A main that saw the other files' functions would be blamed for what they throw.
    alone = stands_alone(text) or has_idle_using or "main" in declared_in(text)
    size = BATCH_BYTES if alone else len(text)
    # The public classes have the names of the library's own.
    public = any("cpp" in header.parts for header in headers_of(source))
    kind = source.relative_to(Path.cwd()).parts[0], source.suffix, public
    return Batch(kind, flags, [source], size, scope_of(source, private_names(source)))


def make_batches(sources: list[Path], database: dict[Path, Flags]) -> list[Batch]:
    batches: list[Batch] = []
    for single in (batch_of(source, database[source]) for source in sources):
        if batch := next((batch for batch in batches if batch.takes(single)), None):
            batch.add(single)
        else:
            batches.append(single)
    return sorted(batches, key=lambda batch: -len(batch.files))


def build_plugin(build: Path) -> Path:
    plugin = build / "own_code.so"
    if not plugin.exists() or plugin.stat().st_mtime < PLUGIN_SOURCE.stat().st_mtime:
        command = ["g++", *PLUGIN_FLAGS, "-shared", "-fPIC", "-fno-rtti", "-w", str(PLUGIN_SOURCE)]
        subprocess.run([*command, "-o", str(plugin)], check=True)
    return plugin.resolve()


def findings(source: Path, flags: Flags, plugin: Path) -> str:
    options = ["--quiet", "--config-file=.clang-tidy", f"--load={plugin}"]
    command = ["clang-tidy-19", *options, str(source), "--", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == 0:
        return ""
    return result.stdout or f"clang-tidy failed on {source}:\n{result.stderr}"


def check(files: list[Path], flags: Flags, scratch: Path, plugin: Path) -> str:
    if len(files) == 1:
        return findings(files[0], flags, plugin)
    with tempfile.NamedTemporaryFile("w", suffix=files[0].suffix, dir=scratch) as joined:
        joined.write(joined_text(files))
        joined.flush()
        if not findings(Path(joined.name), flags, plugin):
            return ""
    half = len(files) // 2
    return "".join(check(part, flags, scratch, plugin) for part in (files[:half], files[half:]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()

    clean = True
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(arguments.jobs) as pool:
        scratch = Path(folder)
        database = read_database(arguments.build, scratch)
        database[PLUGIN_SOURCE] = PLUGIN_FLAGS
        sources = choose_sources([file.resolve() for file in arguments.files], database)
        batches = make_batches(sources, database)
        plugin = build_plugin(arguments.build)
        for text in pool.map(lambda each: check(each.files, each.flags, scratch, plugin), batches):
            print(text, end="", flush=True)
            clean = clean and not text
    return 0 if clean else 1


if __name__ == "__main__":
    sys.exit(main())
