"""A tensor's items as text that loses none of their bits."""

import torch

_BITS = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def spell_items(tensor: torch.Tensor) -> list[str]:
    """A NaN keeps its sign, and any unusual payload, because top-k orders NaNs by both."""
    items = tensor.reshape(-1)
    texts = list(map(str, (items.float() if items.dtype == torch.bfloat16 else items).numpy()))
    if items.is_floating_point():
        magnitude = torch.iinfo(_BITS[items.itemsize]).max
        usual = _bits(torch.tensor(torch.nan, dtype=items.dtype)) & magnitude
        for place in items.isnan().nonzero().flatten().tolist():
            bits = _bits(items[place])
            payload = "" if bits & magnitude == usual else f"({bits & magnitude:#x})"
            texts[place] = f"{'-' if bits < 0 else ''}nan{payload}"
    return texts


def _bits(item: torch.Tensor) -> int:
    return int(item.view(_BITS[item.itemsize]))
