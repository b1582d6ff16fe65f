"""`fairlap replay`: what drafting would have gained on recorded requests."""
