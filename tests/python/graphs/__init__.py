"""What a graph means, interpreted and compiled, and its text form."""
