#pragma once

#include "ir/builder.h"
#include "ops/windows/window.h"

// Reading data [batch, channels, spatial...] at coordinates that are data themselves.

namespace kiln::ops {

extern const ir::Op kGridSample, kAffineGrid, kDeformedPatches;

ir::Value gridSample(ir::Builder& builder, const ir::Value& x, const ir::Value& grid, std::string_view mode,
                     std::string_view padding, bool alignCorners);
ir::Value affineGrid(ir::Builder& builder, const ir::Value& maps, ir::Shape sizes, bool alignCorners);
ir::Value deformedPatches(ir::Builder& builder, const ir::Value& x, const ir::Value& offsets,
                          const ir::Value& mask, const Window& window, ir::Shape kernel, int64_t groups);

}  // namespace kiln::ops
