"""GPU kernels for LLM inference, verified and timed beside true baselines."""

__version__ = "0.1.0"
