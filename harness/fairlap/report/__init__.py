"""A stored run -> report.md, index.html and figures. It needs no torch, compiler or GPU."""

from fairlap.report.render import write_report

__all__ = ["write_report"]
