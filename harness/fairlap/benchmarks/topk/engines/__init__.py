"""The top-k kernels that inference engines ship, each built from the user's copy of its source."""
