"""`fairlap tune`: searches for a policy of CUB's, and verifies every candidate."""
