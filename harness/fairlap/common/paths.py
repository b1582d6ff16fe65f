"""Where fairlap's own files are."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel holds the two data folders inside the package, and a checkout at its top.
CHECKOUT = None if (PACKAGE / "kernels").is_dir() else PACKAGE.parents[1]
KERNELS = (CHECKOUT or PACKAGE) / "kernels"
EXPERIMENTS = (CHECKOUT or PACKAGE) / "experiments"

CCCL_VARIABLE = "FAIRLAP_CCCL"  # names the CCCL tree to build against
