"""A user's own keys: an .npz file with `scores` and `lengths`."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairlap.common.files import refuse_unusable
from fairlap.common.spelling import respelt
from fairlap.errors import FairlapError
from fairlap.topk.call import MAX_WIDTH

MAX_BYTES = 4 << 30
_DTYPES = {name: name for name in ("float32", "float16", "int8", "int16", "int32", "int64")} | {
    "float64": "float32"
}
_REMEDY = "Save it with numpy.savez(file, scores=..., lengths=...)."


@dataclass(frozen=True)
class Scores:
    keys: np.ndarray
    lengths: np.ndarray


def read_scores(path: Path) -> Scores:
    refuse_unusable(path, MAX_BYTES)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise FairlapError(f"it unpacks to over {MAX_BYTES >> 30} GiB. Cut it down.")
        with np.load(path) as arrays:
            names = respelt({name: name for name in arrays.files}, ("scores", "lengths"))
            # Alone, scores means full rows. Beside another name, lengths may be misspelt.
            if names.keys() != {"scores"} and not names.keys() >= {"scores", "lengths"}:
                raise FairlapError(f"its arrays are named {sorted(names)}. {_REMEDY}")
            keys = _keys(np.asarray(arrays[names["scores"]]))
            lengths = arrays[names["lengths"]] if "lengths" in names else None
            return Scores(keys, _lengths(lengths, *keys.shape))
    except FairlapError as error:
        raise FairlapError(f"{path}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise FairlapError(f"{path}: not an .npz file of numbers ({error}). {_REMEDY}") from None


def _keys(scores: np.ndarray) -> np.ndarray:
    if scores.ndim != 2 or not scores.size:
        raise FairlapError(f"scores has shape {list(scores.shape)}. Make it [rows, width].")
    if scores.shape[1] > MAX_WIDTH:
        raise FairlapError(f"scores is {scores.shape[1]:,} wide. Cut it to {MAX_WIDTH:,} (2^21).")
    if scores.dtype.name not in _DTYPES:
        raise FairlapError(f"scores is {scores.dtype.name}. Save one of {', '.join(_DTYPES)}.")
    try:
        with np.errstate(over="raise"):
            return np.ascontiguousarray(scores, _DTYPES[scores.dtype.name])
    except FloatingPointError:
        raise FairlapError("scores has a value beyond float32. Clip it, or use infinity.") from None


def _lengths(lengths: np.ndarray | None, rows: int, width: int) -> np.ndarray:
    if lengths is None:
        return np.full(rows, width, np.int32)
    if lengths.shape not in ((rows,), (rows, 1)) or lengths.dtype.kind not in "iuf":
        raise FairlapError(
            f"lengths is {lengths.dtype.name} of shape {list(lengths.shape)}. "
            f"Give {rows:,} whole numbers, one a row."
        )
    lengths = lengths.reshape(rows)
    if len(bad := np.flatnonzero((lengths < 0) | (lengths > width) | (lengths != lengths.round()))):
        raise FairlapError(
            f"lengths[{bad[0]}] is {lengths[bad[0]]}. Give a whole number from 0 to {width:,}."
        )
    return lengths.astype(np.int32)
