"""Turns stored runs into pages, figures and exports. It needs no torch, compiler or GPU."""
