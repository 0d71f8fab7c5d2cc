"""The stepwise decoder, and what feeds it batches."""
