"""Stored runs. Reading one needs no torch, compiler or GPU."""
