"""Stored runs -> report.md, index.html and figures. It needs no torch, compiler or GPU."""
