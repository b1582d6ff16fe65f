"""What `fairlap history` prints, and the site that it writes."""
