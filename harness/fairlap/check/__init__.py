"""`fairlap check`: an implementation against its oracle, on inputs chosen to break it."""
