"""The simulator, and the seeded scripts that build the package's shipped networks and tables."""
