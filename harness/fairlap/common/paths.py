"""Where fairlap's own files are."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]
# kernels/ and experiments/ are inside the package in a wheel, and at the top of a checkout.
CHECKOUT = None if (PACKAGE / "kernels").is_dir() else PACKAGE.parents[1]
KERNELS = (CHECKOUT or PACKAGE) / "kernels"
EXPERIMENTS = (CHECKOUT or PACKAGE) / "experiments"

CCCL_VARIABLE = "FAIRLAP_CCCL"  # names the CCCL tree to build against
