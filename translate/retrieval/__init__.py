"""What the memory says: subsets for sentences, neighbours for tokens, and their mixture with the model."""
