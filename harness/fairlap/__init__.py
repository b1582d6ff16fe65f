"""GPU kernels for LLM inference, verified and timed beside true baselines."""

import sys

from fairlap import _released

__version__ = "0.1.0"

sys.meta_path.insert(0, _released.Finder)
