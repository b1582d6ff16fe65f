"""Where fairlap's own files are."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
# A wheel holds the two data folders inside the package, and a checkout at its top.
CHECKOUT = None if (PACKAGE / "kernels").is_dir() else PACKAGE.parents[1]
KERNELS = (CHECKOUT or PACKAGE) / "kernels"
EXPERIMENTS = (CHECKOUT or PACKAGE) / "experiments"
