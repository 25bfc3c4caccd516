"""Values, nodes and their types, and the steps in which an operator adds them to a graph."""
