"""What lets every timed call of a top-k be verified, on inputs of its own."""

from collections.abc import Callable, Mapping

import numpy as np
import torch

from fairlap.benchmarks.topk.oracle import Oracle, as_integers
from fairlap.family import Edit, Tensors

# From rows and columns to what an output holds for them.
Translation = Callable[[np.ndarray, np.ndarray], np.ndarray]


def exchange_keys(
    oracle: Oracle,
    keys: torch.Tensor,
    starts: np.ndarray,
    outputs: Mapping[str, Translation],
    rng: np.random.Generator,
) -> Edit:
    """In every row that allows it, a key that must be selected trades places with one that is not.

    The row holds the same keys, so the work is the same. One index of the answer changes.
    """
    rows, *pair = oracle.selected_and_not(rng)
    places = np.tile(rows, 2), np.concatenate([starts[rows] + columns for columns in pair])
    index = tuple(map(torch.from_numpy, places))

    def restore(written: Tensors) -> None:
        for name, translate in outputs.items():
            ends = np.zeros((2, len(keys), 1), np.int32)
            ends[:, rows, 0] = [translate(rows, columns) for columns in pair]
            found = written[name]
            one, other = torch.from_numpy(ends).to(found.device)
            torch.where(found == one, other, torch.where(found == other, one, found), out=found)

    return Edit({"keys": (index, keys[index].roll(len(rows)))}, restore)


def digest_of(
    keys: torch.Tensor,
    windows: np.ndarray,
    written: torch.Tensor,
    indices: torch.Tensor,
    top: torch.Tensor | None = None,
    *,
    is_sorted: bool = False,
    has_tie_break: bool = False,
) -> list[torch.Tensor]:
    """It is the same for results that differ only in their order, or in which ties they take.

    `windows` is the rows' starts and their lengths. `written` is an output, which stands for
    `indices`, and `top` is the keys that were written.
    """
    starts, lengths = torch.from_numpy(windows).to(keys.device)[..., None]
    slots = torch.arange(indices.shape[-1], dtype=torch.int32, device=keys.device)
    is_selected, is_inside = slots < lengths, (indices >= 0) & (indices < lengths) & (written >= 0)
    places = torch.where(is_inside, starts + indices, 0)
    owners = as_integers(keys).expand(len(indices), -1, -1).gather(-1, places) * is_selected
    ordered = torch.where(is_selected, indices.int(), ~slots).sort().values
    return [
        is_inside,
        written * ~is_selected,
        ordered if has_tie_break else ordered[..., 1:] == ordered[..., :-1],
        owners if is_sorted else owners.sort().values,
        *([] if top is None else [as_integers(top) - owners]),
    ]


def digest_of_keys(
    top: torch.Tensor, lengths: np.ndarray, *, is_sorted: bool
) -> list[torch.Tensor]:
    """For a result with no indices."""
    slots = torch.arange(top.shape[-1], device=top.device)
    is_selected = slots < torch.from_numpy(lengths).to(top.device)[:, None]
    selected = as_integers(top) * is_selected
    return [as_integers(top) - selected, selected if is_sorted else selected.sort().values]
