"""Scores for a test set, and the reasons for one translation."""
