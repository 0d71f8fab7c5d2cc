"""Hugging Face checkpoints: loading, tokenizing and generation rules."""
