"""Builds C++ and CUDA sources into cached shared libraries, and loads them with ctypes."""

from fairlap.jit.library import Library, build_all

__all__ = ["Library", "build_all"]
