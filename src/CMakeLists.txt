# The layers, lowest first.

kiln_layer(support LIBRARIES fmt::fmt-header-only)
kiln_layer(format USES support LIBRARIES kiln_schema)
kiln_layer(sym USES support)
kiln_layer(ir USES sym)
