"""Compiles CUDA source with g++, against `device.h`, and runs its entry points."""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
from functools import cache, cached_property
from pathlib import Path

HERE = Path(__file__).parent
_CHECKS = "alignment,bounds,signed-integer-overflow,integer-divide-by-zero,shift-exponent"
_KERNEL_FLAGS = (
    *("-std=c++20", "-O0", "-w", "-nostdlib", "-ffp-contract=off", "-fno-exceptions"),
    *(f"-fsanitize={_CHECKS},float-cast-overflow", "-include", str(HERE / "device.h")),
)
_ASM = re.compile(r'asm(?: volatile)?\(((?:\s*"[^"]*")+)\s*:(.*?)\);', re.DOTALL)
_ENTRY = re.compile(r"__launch_bounds__\((\d+)\) (\w+)\(([^)]*)\)")


@cache
def folder() -> Path:
    """Processes that name one folder share what has been compiled."""
    if named := os.environ.get("CUDA_EMULATOR_FOLDER"):
        return Path(named)
    folder.temporary = tempfile.TemporaryDirectory(prefix="cuda-emulator-")
    return Path(folder.temporary.name)


def shared_library(source: str, *flags: str, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    text = "".join([source, *flags, (HERE / "device.h").read_text(encoding="utf-8")])
    path = folder() / f"{hashlib.sha256(text.encode()).hexdigest()[:20]}.so"
    if not path.exists():
        saved, partial = path.with_suffix(".cpp"), path.with_suffix(f".{os.getpid()}")
        saved.write_text(source, encoding="utf-8")
        command = ["g++", "-shared", "-fPIC", "-pipe", *flags, str(saved), "-o", str(partial)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        partial.replace(path)
    library = ctypes.CDLL(str(path), mode)
    library.source_path = path.with_suffix(".cpp")
    return library


@cache
def _launcher():
    source = (HERE / "runtime.cpp").read_text(encoding="utf-8")
    flags = ("-std=c++20", "-O2", "-U_FORTIFY_SOURCE", f"-I{HERE}")
    launch = shared_library(source, *flags, mode=ctypes.RTLD_GLOBAL).emulator_launch
    pointer, count = ctypes.c_void_p, ctypes.c_uint
    launch.argtypes = pointer, ctypes.c_char_p, count, count, pointer, ctypes.c_size_t
    launch.restype = ctypes.c_char_p
    return launch


def _as_call(match: re.Match) -> str:
    """An instruction's operands, in the order in which its own text names them."""
    text = "".join(re.findall(r'"([^"]*)"', match[1]))
    operands = re.findall(r'"[=+]?\w"\(([^()]*)\)', match[2])
    arguments = ", ".join(operands[int(number)] for number in re.findall(r"%(\d+)", text))
    name = text.split()[0].replace(".", "_")
    return f"ptx::{name}({arguments});" + "\n" * match[0].count("\n")


class Module:
    def __init__(self, source: str) -> None:
        self._source = source
        self.functions = {
            name: Function(self, name, int(threads), parameters)
            for threads, name, parameters in _ENTRY.findall(source)
        }

    @cached_property
    def library(self) -> ctypes.CDLL:
        _launcher()
        parts = [_ASM.sub(_as_call, self._source), *(f.wrapper() for f in self.functions.values())]
        parts.append('extern "C" { char* shared_memory[] = {__start_shared, __stop_shared}; }')
        return shared_library("\n".join(parts), *_KERNEL_FLAGS)


class Function:
    def __init__(self, module: Module, name: str, most_threads: int, parameters: str) -> None:
        self.module, self.name, self.most_threads = module, name, most_threads
        self._types = [text.rsplit(None, 1)[0] for text in parameters.split(",") if text.strip()]

    def wrapper(self) -> str:
        """A kernel's parameters lie as the fields of a struct do."""
        name, numbers = self.name, range(len(self._types))
        fields = "".join(f"{kind} p{n}; " for n, kind in enumerate(self._types))
        spans = "".join(
            f"__builtin_offsetof(Of_{name}, p{n}), sizeof(Of_{name}::p{n}), " for n in numbers
        )
        arguments = ", ".join(f"p.p{n}" for n in numbers)
        return f"""
            struct Of_{name} {{ {fields} }};
            extern "C" {{
            size_t spans_{name}[] = {{ {spans} 0 }};
            void run_{name}(const void* data) {{
              const Of_{name}& p = *(const Of_{name}*)data;
              {name}({arguments});
            }}
            }}"""

    @cached_property
    def _spans(self) -> list[int]:
        kind = ctypes.c_size_t * (2 * len(self._types))
        return list(kind.in_dll(self.module.library, f"spans_{self.name}"))

    @property
    def parameter_bytes(self) -> int:
        return sum(self._spans[-2:])

    def pointers(self, arguments: bytes) -> list[int]:
        offsets = [
            at for kind, at in zip(self._types, self._spans[::2], strict=True) if "*" in kind
        ]
        return [int.from_bytes(arguments[at : at + 8], "little") for at in offsets]

    def run(self, arguments: bytes, blocks: int, threads: int) -> str | None:
        """What went wrong, if anything did."""
        library = self.module.library
        start, end = (ctypes.c_size_t * 2).in_dll(library, "shared_memory")
        entry = ctypes.cast(library[f"run_{self.name}"], ctypes.c_void_p)
        fault = _launcher()(entry, arguments, blocks, threads, start, end - start)
        return fault and f"{fault.decode()} of {self.name}, in {library.source_path}"
