"""Makes a function of a kernels/*/op.cpp into a public op: cheap to call, and known to torch."""
