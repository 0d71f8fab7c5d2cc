"""Subset kNN-MT and kNN-LM for Hugging Face models."""
