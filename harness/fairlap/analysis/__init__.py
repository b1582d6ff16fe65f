"""Pure functions from a stored run to tables of times and speedups."""
