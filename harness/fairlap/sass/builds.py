"""Finds and compiles the CUDA libraries that one side uses, for GPUs that need not be here."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import psutil

from fairlap.common.watchdog import stop_compilers
from fairlap.errors import FairlapError
from fairlap.jit.cache import SECONDS, BuildError, build
from fairlap.jit.toolchain import Compiler
from fairlap.measure.machine_code import kernels_of
from fairlap.results.records import Kernel
from fairlap.run.sides import Side


@dataclass(frozen=True)
class Recipe:
    source: str
    defines: tuple[str, ...]
    compiler: Compiler


@dataclass(frozen=True)
class Use:
    """An implementation needs this build for a case."""

    architecture: str
    impl: str
    case: str
    recipe: Recipe


@dataclass(frozen=True)
class Listing:
    cccl: str = ""
    uses: tuple[Use, ...] = ()
    error: str = ""


@dataclass(frozen=True, kw_only=True)
class Query:
    experiments: Sequence[str]
    plugins: Sequence[str]
    overrides: Sequence[str]
    only: Sequence[str]
    capabilities: Mapping[str, tuple[int, int]]  # by architecture


@dataclass(frozen=True)
class Built:
    library: Path
    kernels: list[Kernel]
    seconds: float  # that its compiler took, whenever that ran


def list_builds(query: Query, side: Side) -> Listing:
    """Asks that side's fairlap."""
    with TemporaryDirectory() as folder:
        answer, script = Path(folder, "answer.json"), Path(__file__).with_name("list_builds.py")
        side.run_python(str(script), msgspec.json.encode(query).decode(), str(answer))
        if not answer.is_file():
            return Listing(error="its experiments could not be read. The message is above.")
        return msgspec.json.decode(answer.read_bytes(), type=Listing)


def build_each(recipes: Iterable[Recipe]) -> dict[Recipe, Built | str]:
    """A build that fails gets its first error."""
    distinct = list(dict.fromkeys(recipes))
    with ThreadPoolExecutor(len(psutil.Process().cpu_affinity())) as pool:
        try:
            return dict(zip(distinct, pool.map(_build, distinct), strict=True))
        except (FairlapError, KeyboardInterrupt):
            pool.shutdown(wait=False, cancel_futures=True)
            stop_compilers()
            raise


def _build(recipe: Recipe) -> Built | str:
    try:
        library = build(Path(recipe.source), recipe.compiler, recipe.defines)
    except BuildError as error:
        return error.first_error
    return Built(library, kernels_of(library), float(library.with_name(SECONDS).read_bytes()))
