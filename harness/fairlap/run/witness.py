"""A script that runs the base's Python, and logs every file that it loads or reads.

    python witness.py -m MODULE ARGUMENT...
    python witness.py SCRIPT ARGUMENT...

It also imports from the base whatever Python would have found in the working tree. The base may
be an older fairlap, so this imports nothing of fairlap's.
"""

import json
import os
import runpy
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

VARIABLE = "FAIRLAP_WITNESS"  # a JSON list: the working tree, the base's checkout, and the log


class _BaseFinder:
    """PYTHONPATH cannot do this: an editable install or a plug-in may search elsewhere."""

    def __init__(self, working_tree: Path, checkout: Path) -> None:
        self._working_tree, self._checkout = working_tree, checkout

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (one.find_spec(name, path, target) for one in later if hasattr(one, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec and spec.origin and spec.has_location:
            with suppress(ValueError):  # it is not in the working tree
                old = self._checkout / Path(spec.origin).resolve().relative_to(self._working_tree)
                if old.is_file():
                    return spec_from_file_location(name, old)
        return spec


def _log_files_to(log: str) -> None:
    # Unbuffered, because the process that measures is killed when it is done.
    handle, seen = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), set[Path]()

    def note(name: object, folder: object = None) -> None:
        if isinstance(name, str | bytes | os.PathLike):
            with suppress(OSError, TypeError):  # logging must never fail the call
                path = Path(os.fsdecode(folder or ""), os.fsdecode(name)).absolute()  # type: ignore[arg-type]
                if path not in seen:
                    seen.add(path)
                    os.write(handle, bytes(path) + b"\0")

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "ctypes.dlopen"):
            note(arguments[0])
        elif event == "exec":  # a module's cached bytecode is opened instead of its source
            note(getattr(arguments[0], "co_filename", None))
        elif event == "import":  # only an extension module has a file here
            note(arguments[1])
        elif event == "subprocess.Popen":  # a compiler's sources
            for word in arguments[1]:
                note(word, folder=arguments[2])

    for name, module in list(sys.modules.items()):  # a .pth file may have imported some
        if name not in ("__main__", "__mp_main__"):
            note(getattr(module, "__file__", None))
    sys.addaudithook(audit)


# `multiprocessing` runs this file again in each child that it spawns, under the second name.
if __name__ in ("__main__", "__mp_main__") and VARIABLE in os.environ:
    working_tree, checkout, log = json.loads(os.environ[VARIABLE])
    sys.meta_path.insert(0, _BaseFinder(Path(working_tree), Path(checkout)))
    _log_files_to(log)

if __name__ == "__main__":
    del sys.argv[0]
    if sys.argv[0] == "-m":
        del sys.argv[0]
        runpy.run_module(sys.argv[0], run_name="__main__")
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")
