"""Reads the kernels of a built library: their resources from ptxas, and their SASS."""

import hashlib
import os
import re
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from fairlap.errors import FairlapError
from fairlap.jit.cache import LOG
from fairlap.jit.toolkit import cuda_program
from fairlap.measure.kernel_names import short_names
from fairlap.results.records import Kernel

_SUMMARY = "kernels.json"  # kept beside the library, because disassembly takes seconds
_CUB_PROBE = "EmptyKernel"  # CUB has it in every library, to ask for the PTX version
_INSTRUCTION = re.compile(
    r"/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;\s*/\* 0x([0-9a-f]{16}) \*/\s+/\* 0x([0-9a-f]{16}) \*/"
)
_GLOBAL_ADDRESS = re.compile(
    r"(?<=c\[0x4\]\[)(0x[0-9a-f]+|RZ)"
)  # this bank holds variables' addresses
_JUMP_TARGET = re.compile(r"(\b(?:BRA|BRX|BSSY|CALL|JMP|LEPC|RET|WARPSYNC\.COLLECTIVE)\b.*)0x\w+$")
_PTXAS_FIGURES = {
    "registers": r"Used (\d+) registers",
    "spilled_bytes": r"(\d+) bytes spill stores",
    "stack_bytes": r"(\d+) bytes stack frame",
    "shared_bytes": r"(\d+) bytes smem",
}


class NoDisassembler(FairlapError):
    """cuobjdump or nvdisasm is not installed."""


def kernels_of(library: Path) -> list[Kernel]:
    summary = library.with_name(_SUMMARY)
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(summary.read_bytes(), type=list[Kernel])
    kernels = [kernel for kernel, _ in disassemble(library)]
    with suppress(OSError):  # the cache may be read-only
        summary.write_bytes(msgspec.json.encode(kernels))
    return kernels


def sha256_of(kernels: Iterable[Kernel]) -> str:
    """Of their code alone. Neither their names nor their order count."""
    return _digest(sorted(kernel.sha256 for kernel in kernels))


def listings_of(library: Path) -> dict[str, str]:
    """Each kernel's text in cuobjdump's output, by its symbol."""
    _, *parts = re.split(r"^\s*Function : (\S+)$", _dump(library), flags=re.MULTILINE)
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return {symbol: body for symbol, body in pairs if _CUB_PROBE not in symbol}


def disassemble(library: Path) -> list[tuple[Kernel, list[str]]]:
    """Each kernel with its instructions, in which every address is masked."""
    listings = listings_of(library)
    log = library.with_name(LOG).read_text(encoding="utf-8")
    _, *entries = re.split(r"Compiling entry function '([^']+)'", log)
    resources = dict(zip(entries[::2], entries[1::2], strict=True))
    bodies = {symbol: body for symbol, body in listings.items() if symbol in resources}
    found = []
    for name, (symbol, body) in zip(_numbered(short_names(bodies)), bodies.items(), strict=True):
        code = _INSTRUCTION.findall(body)
        while code and code[-1][0] == "NOP":  # padding
            code.pop()
        figures = {
            field: int(number[1]) if (number := re.search(pattern, resources[symbol])) else 0
            for field, pattern in _PTXAS_FIGURES.items()
        }
        # Encodings, since the text omits scheduling and may differ between disassemblers. A jump
        # is encoded relative to its kernel.
        encodings = [
            (masked, high) if (masked := _GLOBAL_ADDRESS.sub("", text)) != text else (low, high)
            for text, low, high in code
        ]
        kernel = Kernel(name=name, sha256=_digest(encodings), instructions=len(code), **figures)
        found.append((kernel, [_without_addresses(text) for text, _, _ in code]))
    return sorted(found, key=lambda pair: pair[0].name)


def _without_addresses(instruction: str) -> str:
    return _JUMP_TARGET.sub(r"\1ADDRESS", _GLOBAL_ADDRESS.sub("ADDRESS", instruction))


def _numbered(names: Iterable[str]) -> Iterator[str]:
    seen = Counter[str]()
    for name in names:
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"


def _dump(library: Path) -> str:
    cuobjdump, nvdisasm = map(cuda_program, ("cuobjdump", "nvdisasm"))
    if not (cuobjdump and nvdisasm):
        raise NoDisassembler(
            "cuobjdump or nvdisasm was not found. Install them with: "
            "pip install nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm"
        )
    environment = os.environ | {"NVDISASM_PATH": str(Path(nvdisasm).parent)}
    command = [cuobjdump, "--dump-sass", str(library)]
    dump = subprocess.run(command, capture_output=True, text=True, env=environment)
    if dump.returncode and "does not contain device code" not in dump.stderr:
        raise NoDisassembler(f"cuobjdump failed: {dump.stderr.strip().partition(os.linesep)[0]}")
    return dump.stdout


def _digest(parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
