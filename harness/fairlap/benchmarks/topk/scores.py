"""A user's own keys: `scores` and `lengths`, in a format that the file's suffix names."""

import zipfile
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from fairlap.common.files import refuse_unusable
from fairlap.common.spelling import respelt
from fairlap.errors import FairlapError
from fairlap.topk.limits import MAX_WIDTH

MAX_BYTES = 4 << 30
_DTYPES = {name: name for name in ("float32", "float16", "int8", "int16", "int32", "int64")} | {
    "float64": "float32"
}
_NAMES = "scores", "lengths"
_REMEDY = "Save it with numpy.savez(file, scores=..., lengths=...)."


@dataclass(frozen=True)
class Scores:
    keys: np.ndarray
    lengths: np.ndarray
    is_bfloat16: bool = False  # NumPy has no such type, so `keys` holds its bits

    @property
    def tensor(self) -> torch.Tensor:
        keys = torch.from_numpy(self.keys)
        return keys.view(torch.bfloat16) if self.is_bfloat16 else keys


def read_scores(path: Path) -> Scores:
    refuse_unusable(path, MAX_BYTES)
    try:
        return _READERS.get(path.suffix.lower(), _read_npz)(path)
    except FairlapError as error:
        raise FairlapError(f"{path}: {error}") from None


def _read_npz(path: Path) -> Scores:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise FairlapError(f"it unpacks to over {MAX_BYTES >> 30} GiB. Cut it down.")
        with np.load(path) as arrays:
            return _checked(*(np.asarray(arrays[name]) for name in _wanted(arrays.files)))
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise FairlapError(f"not an .npz file of numbers ({error}). {_REMEDY}") from None


def _read_npy(path: Path) -> Scores:
    try:
        # Mapped, so that a header which claims more than the file holds allocates nothing.
        return _checked(np.array(np.lib.format.open_memmap(path, "r")))
    except ValueError as error:
        raise FairlapError(f"not an .npy file of numbers ({error}). {_REMEDY}") from None


def _read_safetensors(path: Path) -> Scores:
    try:
        with safe_open(path, "pt") as file:
            keys, *rest = (file.get_tensor(name).clone() for name in _wanted(file.keys()))
        is_bfloat16 = keys.dtype == torch.bfloat16
        arrays = [one.numpy() for one in (keys.view(torch.int16) if is_bfloat16 else keys, *rest)]
    except (SafetensorError, TypeError) as error:  # the second for a dtype such as float8
        raise FairlapError(
            f"not a .safetensors file of numbers that top-k takes ({error})."
        ) from None
    return replace(_checked(*arrays), is_bfloat16=is_bfloat16)


def _refuse_pickle(path: Path) -> NoReturn:
    old, new = str(path), str(path.with_suffix(".safetensors"))
    raise FairlapError(
        "fairlap does not open torch's pickles. If it holds one tensor, convert it in Python: "
        "import torch, safetensors.torch; "
        f"safetensors.torch.save_file({{'scores': torch.load({old!r}).contiguous()}}, {new!r})"
    )


_READERS: dict[str, Callable[[Path], Scores]] = {
    ".npy": _read_npy,
    ".safetensors": _read_safetensors,
    ".pt": _refuse_pickle,
    ".pth": _refuse_pickle,
}


def _wanted(present: Iterable[str]) -> list[str]:
    """The file's own spellings of `scores` and, if it has them, `lengths`."""
    names = respelt({name: name for name in present}, _NAMES)
    # A lone array is the scores, in full rows. Beside another name, lengths may be misspelt.
    if len(names) == 1 and "lengths" not in names:
        return list(names.values())
    if not names.keys() >= {*_NAMES}:
        raise FairlapError(f"its arrays are named {sorted(names)}. Name them scores and lengths.")
    return [names[name] for name in _NAMES]


def _checked(scores: np.ndarray, lengths: np.ndarray | None = None) -> Scores:
    keys = _keys(scores)
    return Scores(keys, _lengths(lengths, *keys.shape))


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
