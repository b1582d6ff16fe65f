"""The benchmark of `fairlap.topk`. Start at family.py."""
