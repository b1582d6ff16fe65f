"""The benchmark of what a plain call costs the host."""
