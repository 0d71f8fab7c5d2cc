"""kNN-LM: a causal language model that follows a store of text."""
