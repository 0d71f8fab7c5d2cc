"""Nearest-key search over fetched sentences. Importing a module here loads torch."""
