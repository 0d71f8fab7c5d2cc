"""Fitting a store's mixer and settings to its own pairs."""
