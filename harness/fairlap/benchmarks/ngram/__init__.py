"""The benchmark of `fairlap.ngram`. Start at family.py."""
