"""Running a model: the generic step through its own forward, and the tuned step on our operators.

Shapes: B sentences, R rows (live beams, or packed tokens), D model size, V vocabulary.
"""
