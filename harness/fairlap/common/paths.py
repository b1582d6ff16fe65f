"""Where fairlap's own files are."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# kernels/ and experiments/ are inside the package in a wheel, and at the top of a checkout.
CHECKOUT = None if (PACKAGE / "kernels").is_dir() else PACKAGE.parents[1]
KERNELS = (CHECKOUT or PACKAGE) / "kernels"
EXPERIMENTS = (CHECKOUT or PACKAGE) / "experiments"

CCCL_VARIABLE = "FAIRLAP_CCCL"  # names the CCCL tree to build against
POLICY_VARIABLE = "FAIRLAP_POLICY"  # names the file of --policy, for the processes below


def cache_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("FAIRLAP_CACHE") or user_cache / "fairlap").absolute()
