"""File input and output: a path becomes a table or an array, and files are written atomically."""
