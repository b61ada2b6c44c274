"""A file for each family of ops: their factors, and their local forms."""
