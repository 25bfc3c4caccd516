#pragma once

#include "ir/builder.h"
#include "ops/windows/window.h"

// Reading data [batch, channels, spatial...] at coordinates that are data themselves.

namespace kiln::ops {

/// `grid` is [batch, result spatial..., spatial rank], with the last spatial axis first and -1 and 1 at the
/// edges. `mode` is "nearest", "linear" or "cubic", and `padding` is "zeros", "border" or "reflection".
extern const ir::Op kGridSample;
ir::Value gridSample(ir::Builder& builder, const ir::Value& x, const ir::Value& grid, std::string_view mode,
                     std::string_view padding, bool alignCorners);

/// The grid of spatial `sizes` under the affine maps [batch, rank, rank + 1].
extern const ir::Op kAffineGrid;
ir::Value affineGrid(ir::Builder& builder, const ir::Value& maps, ir::Shape sizes, bool alignCorners);

/// What a deformable convolution multiplies by its weights: [batch, channels, taps..., result spatial...].
/// `offsets` is [batch, groups * taps * spatial rank, result spatial...]. `mask` is [batch, groups * taps,
/// result spatial...], or null.
extern const ir::Op kDeformedPatches;
ir::Value deformedPatches(ir::Builder& builder, const ir::Value& x, const ir::Value& offsets,
                          const ir::Value& mask, const Window& window, ir::Shape kernel, int64_t groups);

}  // namespace kiln::ops
