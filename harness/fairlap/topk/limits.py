"""The limits that kernels/topk/op.cpp checks, for callers that choose their inputs."""

from typing import Literal

import torch

MAX_WIDTH = 2**21  # CUB's limit on a segment
MAX_LONE_WIDTH = 2**28  # of a batch of one row, which cub::DeviceTopK can take
MAX_PAGE_SIZE = 2**30
INT32_MAX = 2**31 - 1
FLOATS = torch.float32, torch.float16, torch.bfloat16  # the keys of `native` and the transforms

TieBreak = Literal["smaller_index", "larger_index"]
