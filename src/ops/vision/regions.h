#pragma once

#include "ir/builder.h"

// Pooling regions of images [batch, channels, height, width] into [regions, channels, bins...]. `boxes` is
// [regions, 4]: left, top, right and bottom. `images` holds each region's position in the batch.

namespace kiln::ops {

struct RegionPooling {
  /// How many there are along the height and the width.
  ir::Integers bins;
  /// From the coordinates of boxes to those of the images.
  double scale = 1;
};

struct RegionSampling {
  /// Along each axis of a bin. With 0, as many as the bin has pixels, for which a size symbol is made.
  int64_t samples = 0;
  /// Whether pixels have their centres at halves. If not, a region has at least the size of a pixel.
  bool halfPixel = true;
  /// Whether a bin takes the largest weighted pixel instead of the mean of its samples.
  bool maximum = false;
};

extern const ir::Op kRegionBinSizes, kRegionAlign, kRegionMax;

ir::Value regionAlign(ir::Builder& builder, const ir::Value& x, const ir::Value& boxes,
                      const ir::Value& images, const RegionPooling& pooling, const RegionSampling& sampling);
ir::Value regionMax(ir::Builder& builder, const ir::Value& x, const ir::Value& boxes, const ir::Value& images,
                    const RegionPooling& pooling);

}  // namespace kiln::ops
