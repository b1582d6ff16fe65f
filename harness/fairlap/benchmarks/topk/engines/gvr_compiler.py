"""A script that exports one of GVR's kernels from the CuTe DSL, and then links it with nvcc.

    python gvr_compiler.py DSL_FOLDER GVR_FOLDER ARCHITECTURE REQUEST NVCC ARGUMENT...

It needs no GPU. REQUEST is the name and the arguments of the function that compiles the kernel.
"""

import ast
import importlib
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any


def main(dsl: str, gvr: str, architecture: str, request: str, *nvcc: str) -> None:
    sys.path[:0] = f"{dsl}/dsl_packages", gvr
    sys.path.append(str(Path(dsl).parent))  # the DSL's own dependencies
    sys.dont_write_bytecode = True
    kernels: Any = importlib.import_module("gvr2_topk_decode")
    # As shipped, it is called through tvm-ffi, which also supplies the stream.
    kernels._base_compile_opts = lambda: f"--gpu-arch {architecture}a"
    make_stream = kernels._crt.make_fake_stream
    kernels._crt.make_fake_stream = lambda **options: make_stream()

    function, positional, keywords = ast.literal_eval(request)
    folder = Path(tempfile.mkdtemp())  # the build cache removes $TMPDIR
    getattr(kernels, function)(*positional, **keywords).export_to_c(str(folder), "gvr", "gvr")
    (symbol,) = set(re.findall(r"\w+_mlir_ciface_\w+", (folder / "gvr.h").read_text("utf-8")))
    # Only this kernel takes its shared memory as an argument.
    static_bytes = kernels.STATIC_BYTES if function == "get_compiled__reg" else 0
    defines = f"-DGVR_KERNEL={symbol}", f"-DGVR_STATIC_BYTES={static_bytes}"
    objects = f"{folder}/gvr.o", f"{dsl}/cu13/lib/libcuda_dialect_runtime_static.a"
    os.execv(nvcc[0], [*nvcc, f"-I{folder}", *defines, *objects])


if __name__ == "__main__":
    main(*sys.argv[1:])
