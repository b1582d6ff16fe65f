"""`fairlap run`: from experiment files to a stored run."""
