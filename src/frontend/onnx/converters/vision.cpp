#include "frontend/onnx/operators.h"
#include "frontend/onnx/window_attributes.h"
#include "ops/algebra/matmul.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/compact.h"
#include "ops/indexing/gather.h"
#include "ops/indexing/scatter.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/vision/regions.h"
#include "ops/vision/suppress.h"
#include "ops/vision/warp.h"
#include "ops/windows/neighbours.h"

namespace kiln::frontend::onnx {
namespace {

ir::Value gridSample(Context& context) {
  std::string_view mode = context.choice("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  if (mode.starts_with("bi")) mode.remove_prefix(2);
  return ops::gridSample(context.builder, context[0], context[1], mode,
                         context.choice("padding_mode", {"zeros", "border", "reflection"}),
                         context.flag("align_corners"));
}

ir::Value affineGrid(Context& context) {
  const sym::Exprs sizes = context.sizes(context.ofRank(1, 1));
  if (sizes.size() < 3)
    throw ModelError("needs the sizes of a batch of images, not {}", sym::toString(sizes));
  return ops::affineGrid(context.builder, context[0], {sizes.begin() + 2, sizes.end()},
                         context.flag("align_corners"));
}

ir::Value roiAlign(Context& context) {
  const ops::RegionPooling pooling{{context.integer("output_height", 1), context.integer("output_width", 1)},
                                   context.real("spatial_scale", 1)};
  const bool halfPixel =
      context.opset >= 16 &&
      context.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const ops::RegionSampling sampling{context.integer("sampling_ratio", 0), halfPixel,
                                     context.choice("mode", {"avg", "max"}) == "max"};
  return ops::regionAlign(context.builder, context[0], context[1], context[2], pooling, sampling);
}

ir::Value maxRoiPool(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Value& regions = context.ofRank(1, 2);
  context.requireEqual(regions->type.shape[1], 5, "has {} numbers for each region instead of {}");
  const ir::Value images = ops::squeeze(builder, ops::sliceAxis(builder, regions, 1, 0, 1), {1});
  return ops::regionMax(builder, context[0], ops::sliceAxis(builder, regions, 1, 1, 4), images,
                        {context.attribute("pooled_shape").integers, context.real("spatial_scale", 1)});
}

ir::Value deformConv(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Value& x = context[0];
  const ir::Shape& filter = context[1]->type.shape;
  const sym::Exprs taps = tapsOf(x, context[1]);
  const int64_t groups = context.integer("group", 1);
  if (groups < 1) throw ModelError("needs a positive number of groups, not {}", groups);
  context.requireEqual(x->type.shape[1], filter[1] * groups, "has {} input channels and weights for {}");
  context.require(-sym::mod(filter[0], groups), "cannot divide {} channels into {} groups",
                  {filter[0], groups});

  const auto widen = [&](const ir::Value& value) {
    return ops::cast(builder, value, ops::workingType(x->type.dtype));
  };
  const ir::Value patches =
      ops::deformedPatches(builder, widen(x), context[2], context.optional(4),
                           explicitWindow(context, taps.size()), taps, context.integer("offset_group", 1));
  const ir::Shape spatial(patches->type.shape.end() - std::ssize(taps), patches->type.shape.end());
  const sym::Expr depth = filter[1] * sym::product(taps);
  const ir::Value columns =
      ops::reshape(builder, patches, {x->type.shape[0], groups, depth, sym::product(spatial)});
  const ir::Value rows =
      ops::reshape(builder, widen(context[1]), {groups, sym::floorDiv(filter[0], groups), depth});
  ir::Value y = ops::reshape(builder, ops::matmul(builder, rows, columns),
                             ops::prepend(x->type.shape[0], filter[0], spatial));
  if (context.has(3)) {
    ir::Shape perChannel(taps.size() + 1, 1);
    perChannel.front() = filter[0];
    y = ops::add(builder, y, ops::reshape(builder, widen(context[3]), perChannel));
  }
  return ops::cast(builder, y, x->type.dtype);
}

ir::Value col2Im(Context& context) {
  const sym::Exprs sizes = context.sizes(context[1]);
  return ops::foldPatches(context.builder, context[0], sizes, context.sizes(context[2], {1, sym::kMaxSize}),
                          explicitWindow(context, sizes.size()));
}

ir::Shape unpooledShape(const Context& context) {
  ir::Shape shape = context.ofRankAtLeast(0, 3)->type.shape;
  if (context.has(2)) return context.sizes(context[2]);
  const ir::Integers& kernel = context.attribute("kernel_shape").integers;
  if (kernel.size() + 2 != shape.size())
    throw ModelError("has a kernel of rank {} for {}", kernel.size(), context[0]->type.toString());
  const ops::Window window = explicitWindow(context, kernel.size());
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    shape[axis + 2] = (shape[axis + 2] - 1) * window.strides[axis] + kernel[axis] - window.padsBefore[axis] -
                      window.padsAfter[axis];
  }
  return shape;
}

ir::Value maxUnpool(Context& context) {
  ir::Builder& builder = context.builder;
  const ir::Type& type = context[0]->type;
  const ir::Shape shape = unpooledShape(context);
  const ir::Value zeros = ops::broadcastTo(builder, ops::scalar(type.dtype, 0), {sym::product(shape)});
  const ir::Value positions = ops::reshape(builder, context[1], {type.elementCount()});
  const ir::Value maxima = ops::reshape(builder, context[0], {type.elementCount()});
  return ops::reshape(builder, ops::scatterElements(builder, zeros, positions, maxima, 0), shape);
}

ir::Value localResponseNorm(Context& context) {
  return ops::localResponseNorm(context.builder, context[0], context.integer("size"),
                                context.real("alpha", 1e-4), context.real("beta", 0.75),
                                context.real("bias", 1));
}

ir::Value nonMaxSuppression(Context& context) {
  ir::Builder& builder = context.builder;
  const auto given = [&](size_t slot) {
    return context.has(slot) && context[slot]->type.elementCount() != 0;
  };
  ops::Suppression options{
      .maxOverlap = given(3) ? context.scalar(3) : ops::scalar(DType::F32, 0),
      .minScore = given(4) ? context.scalar(4) : nullptr,
      .centered = context.flag("center_point_box"),
  };
  if (given(2)) {
    const ir::Value limit = ops::maximum(builder, context.scalar(2), ops::integerScalar(DType::I64, 0));
    const sym::Expr wanted =
        context.size(ops::minimum(builder, limit, ops::integerScalar(DType::I64, sym::kMaxSize)));
    options.limit = context.builder.nameSize(sym::min(wanted, context.ofRank(0, 3)->type.shape[1]));
  }
  const ir::Value kept = ops::suppress(builder, context[0], context[1], options);
  const ir::Value isUsed = ops::greaterEqual(builder, kept, ops::integerScalar(DType::I64, 0));
  const ir::Value slots = ops::transpose(builder, ops::nonZero(builder, isUsed), {1, 0});
  const ir::Value boxes = ops::unsqueeze(builder, ops::gatherNd(builder, kept, slots, 0), {1});
  return ops::concat(builder, {ops::sliceAxis(builder, slots, 1, 0, 2), boxes}, 1);
}

}  // namespace

Converters visionConverters() {
  return {
      {"AffineGrid", affineGrid}, {"Col2Im", col2Im},
      {"DeformConv", deformConv}, {"GridSample", gridSample},
      {"LRN", localResponseNorm}, {"MaxRoiPool", maxRoiPool},
      {"MaxUnpool", maxUnpool},   {"NonMaxSuppression", nonMaxSuppression},
      {"RoiAlign", roiAlign},
  };
}

}  // namespace kiln::frontend::onnx
