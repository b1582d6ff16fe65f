"""The timers, the sampling loop, and the state of the GPU and the host meanwhile."""
