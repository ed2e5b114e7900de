"""I3D: the dimension of lattices, sequences and networks."""
