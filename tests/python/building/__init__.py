"""Graphs made and rewritten from Python: the builder, its operators, and patterns."""
