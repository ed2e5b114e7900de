"""The dimension of the manifold: of a whole data set, and around each point."""
