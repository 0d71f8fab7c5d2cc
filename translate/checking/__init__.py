"""Checking what the decoder wrote, trying again where it fails, and saying how far to trust the outcome."""
