"""Finding pieces of a graph by pattern, and replacing them: what a pass in Python is made of.

>>> x = wildcard()
>>> rewrite(module, op("neg", op("neg", x)), lambda builder, match: match[x])
"""

from ._builder.matching import Match, Pattern, constant, find, op, wildcard
from ._builder.rewriting import rewrite

__all__ = ["Match", "Pattern", "constant", "find", "op", "rewrite", "wildcard"]
