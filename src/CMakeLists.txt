# The layers, lowest first.

kiln_layer(support LIBRARIES fmt::fmt-header-only)
