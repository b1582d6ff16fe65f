"""Finds and compiles the CUDA libraries that one side uses, for GPUs that need not be here."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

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


@dataclass(frozen=True)
class Built:
    library: Path
    kernels: list[Kernel]
    seconds: float  # that its compiler took, whenever that ran


def list_builds(side: Side, **query: object) -> Listing:
    """Asks that side's fairlap. `query` is the rest of the request that list_builds.py reads."""
    query |= {"experiments": side.experiments, "plugins": [*map(str, side.plugins)]}
    with TemporaryDirectory() as folder:
        answer, script = Path(folder, "answer.json"), Path(__file__).with_name("list_builds.py")
        side.run_python(str(script), msgspec.json.encode(query).decode(), str(answer))
        if not answer.is_file():
            return Listing(error="its experiments could not be read. The message is above.")
        return msgspec.json.decode(answer.read_bytes(), type=Listing)


def build_recipe(recipe: Recipe) -> Built | str:
    """A build that fails gives its first error."""
    try:
        library = build(Path(recipe.source), recipe.compiler, recipe.defines)
    except BuildError as error:
        return error.first_error
    return Built(library, kernels_of(library), float(library.with_name(SECONDS).read_bytes()))
