"""Each figure names its hardware and its timer, so that it can be pasted alone."""
