"""From texts to results: stored translations where there are any, and a model for the remaining sentences."""
