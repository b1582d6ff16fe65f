"""Small helpers that the ops and the harness share: paths, files, names and argument checks."""
