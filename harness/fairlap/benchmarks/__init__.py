"""The built-in families: their axes, workloads, oracles and peers."""
