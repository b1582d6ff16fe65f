"""`fairlap sass`: kernels' resources, and their machine code against a base's."""
