"""Makes a function that prepares a launch into an op: cheap to call, and known to torch."""
