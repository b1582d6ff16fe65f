"""The three timers, the sampling loop, and GPU telemetry."""
