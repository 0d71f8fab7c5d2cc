"""Gathering sentences, and searching their keys. Importing a module here loads torch or Numba."""
