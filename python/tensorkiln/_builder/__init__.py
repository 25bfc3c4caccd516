"""Building and rewriting whole graphs: inputs, control flow, functions and patterns."""
