"""The package's picture of the C interface, against the header and the library."""

import ctypes
import os
import re
import subprocess
import sys
import tomllib

import moe_engine
from moe_engine import _abi
from support import ROOT

INCLUDE = ROOT / "engine/include"


def compile_c(lines):
    source = "\n".join(['#include "engine/c_api.h"', '#include "engine/ranks.h"', *lines])
    dlpack = os.environ.get("DLPACK_INCLUDE_DIR", "/usr/include")
    command = [os.environ.get("CC", "cc"), "-fsyntax-only", "-I", INCLUDE, "-I", dlpack, "-xc", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def holds(condition):
    return f'_Static_assert({condition}, "{condition}");'


def is_float(kind):
    return kind in (ctypes.c_float, ctypes.c_double)


def test_structs_have_the_headers_layout():
    structs = [
        kind
        for kind in vars(_abi).values()
        if isinstance(kind, type) and hasattr(kind, "_fields_") and kind is not _abi.Sized
    ]
    assert _abi.moe_layer_call in structs
    lines = []
    for struct in structs:
        name, sized = struct.__name__, issubclass(struct, _abi.Sized)
        # The header may append fields to a struct that carries its size.
        lines.append(holds(f"sizeof({name}) {'>=' if sized else '=='} {ctypes.sizeof(struct)}"))
        for field, kind in (*_abi.Sized._fields_ * sized, *struct._fields_):
            member = f"(({name}*)0)->{field}"
            lines += [
                holds(f"offsetof({name}, {field}) == {getattr(struct, field).offset}"),
                holds(f"sizeof({member}) == {ctypes.sizeof(kind)}"),
                holds(f"_Generic({member}, float: 1, double: 1, default: 0) == {is_float(kind):d}"),
            ]
    compile_c(lines)


def test_constants_have_the_headers_values():
    names = [name for name in vars(_abi) if name.startswith(("MOE_", "kDL"))]
    names.remove("MOE_ABI_VERSION")
    lines = [holds(f"{name} == {getattr(_abi, name)}") for name in names]
    compile_c([*lines, holds(f"MOE_ABI_VERSION >= {_abi.MOE_ABI_VERSION}")])


def test_functions_have_the_headers_signatures():
    header = "".join(path.read_text() for path in INCLUDE.rglob("*.h") if "cpp" not in path.parts)
    lines = []
    for name, kinds in _abi.FUNCTIONS.items():
        result, parameters = re.search(rf"MOE_API (.*) {name}\(([^)]*)\)", header).groups()
        declared = [
            result,
            *(one.rsplit(None, 1)[0] for one in parameters.split(",") if " " in one),
        ]
        assert (result == "moe_error*") == (kinds[0] is _abi.ErrorPointer), name
        assert (result == "void") == (kinds[0] is None), name
        for c_type, kind in zip(declared, kinds, strict=True):
            c_type = " ".join(c_type.split())
            if kind is not None:
                lines.append(holds(f"sizeof({c_type}) == {ctypes.sizeof(kind)}"))
            if isinstance(getattr(kind, "_type_", None), type):
                assert c_type.endswith("*"), name
                lines.append(holds(f"sizeof({c_type[:-1]}) >= {ctypes.sizeof(kind._type_)}"))
    compile_c(lines)


def test_the_package_has_the_librarys_version():
    project = tomllib.loads((ROOT / "apps/python/pyproject.toml").read_text())["project"]
    assert project["version"] == moe_engine.library_version()


def python(program, **environment):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "apps/python")} | environment
    command = [sys.executable, "-c", program]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_generating_needs_no_torch():
    result = python(
        "import sys, moe_engine\n"
        f"model = moe_engine.Model({str(ROOT / 'tests/fixtures/models/mixtral')!r}, device='cpu')\n"
        "print(len(model.generate([5], max_tokens=3, stop_tokens=[]).ids), 'torch' in sys.modules)"
    )
    assert (result.stdout, result.stderr, result.returncode) == ("3 False\n", "", 0)


def test_a_missing_or_foreign_library_is_named(tmp_path):
    program = "import moe_engine; moe_engine.library_version()"
    missing = python(program, ENGINE_LIBRARY=str(tmp_path / "none.so")).stderr
    assert re.search("NotFoundError: cannot load libengine .*none.so.*ENGINE_LIBRARY", missing)
    assert "libm.so.6 is not libengine" in python(program, ENGINE_LIBRARY="libm.so.6").stderr
