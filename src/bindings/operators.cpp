#include <nanobind/stl/string_view.h>

#include "bindings/builder.h"
#include "bindings/convert.h"
#include "bindings/ir_casters.h"
#include "ops/algebra/matmul.h"
#include "ops/algebra/signal.h"
#include "ops/common/constants.h"
#include "ops/elementwise/activation.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/compact.h"
#include "ops/indexing/gather.h"
#include "ops/indexing/scatter.h"
#include "ops/indexing/sort.h"
#include "ops/layers/normalize.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/movement/pad.h"
#include "ops/movement/views.h"
#include "ops/reductions/reduce.h"
#include "ops/reductions/scan.h"
#include "ops/table.h"
#include "ops/vision/regions.h"
#include "ops/vision/resize.h"
#include "ops/vision/warp.h"
#include "ops/windows/conv.h"
#include "ops/windows/pool.h"

namespace kiln::bindings {
namespace {

using namespace ops;
using ir::Builder;
using ir::Integers;
using ir::Value;
using sym::Exprs;

void bindByName(nb::class_<Builder>& builder) {
  builder
      .def("scan", [](Builder& self, const std::string& op, const Value& x,
                      int64_t axis) { return scan(self, operatorNamed(op), x, axis); })
      .def("apply", [](Builder& self, const std::string& op,
                       ir::Values inputs) { return self.add(operatorNamed(op), std::move(inputs)); })
      .def("reduce", [](Builder& self, const std::string& op, const Value& x, const Integers& axes,
                        bool keepDims) { return ops::reduce(self, operatorNamed(op), x, axes, keepDims); })
      .def("arg_reduce", [](Builder& self, const std::string& op, const Value& x, int64_t axis,
                            bool keepDims) { return argReduce(self, operatorNamed(op), x, axis, keepDims); })
      .def("pad_from_input",
           [](Builder& self, const std::string& op, const Value& x, const Exprs& before, const Exprs& after) {
             return padFromInput(self, operatorNamed(op), x, before, after);
           });
}

void bindMovement(nb::class_<Builder>& builder) {
  builder.def("cast", ops::cast)
      .def("bitcast", ops::bitcast)
      .def("reshape", reshape)
      .def("unsqueeze", unsqueeze)
      .def("transpose", transpose)
      .def("slice", sliceAxis)
      .def("broadcast_to", broadcastTo)
      .def("concat", concat)
      .def("pad", pad)
      .def("iota", iota)
      .def("sizes", sizes)
      .def("frames", frames)
      .def("repeat_each", repeatEach);
}

void bindIndexing(nb::class_<Builder>& builder) {
  builder.def("scatter_elements", scatterElements)
      .def("scatter_nd", scatterNd)
      .def("nonzero", nonZero)
      .def("top_positions", topPositions)
      .def("grid_sample", gridSample)
      .def("resample",
           [](Builder& self, const Value& x, int64_t axis, const Value& coordinates, bool cubic, double slope,
              const Value& sharpness, const sym::Expr& reach, bool excludeOutside) {
             return resample(self, x, axis, coordinates, {{cubic, slope}, sharpness, reach, excludeOutside});
           })
      .def("region_align",
           [](Builder& self, const Value& x, const Value& boxes, const Value& images, const Integers& bins,
              double scale, int64_t samples, bool halfPixel) {
             return regionAlign(self, x, boxes, images, {bins, scale}, {samples, halfPixel});
           })
      .def("gather", gather)
      .def("gather_elements", gatherElements)
      .def("gather_nd", gatherNd);
}

void bindLayers(nb::class_<Builder>& builder) {
  const nb::arg required;
  const auto optional = nb::arg().none();
  builder.def("matmul", matmul)
      .def("conv", conv, required, required, optional, required, required)
      .def("conv_transpose", convTranspose, required, required, optional, required, required)
      .def("max_pool", maxPool)
      .def("max_pool_indices", maxPoolIndices)
      .def("sum_pool", sumPool)
      .def("avg_pool", avgPool)
      .def("fourier", [](Builder& self, const Value& x, const sym::Expr& length, bool inverse,
                         bool oneSided) { return fourier(self, x, {length, inverse, oneSided}); })
      .def("elu", elu)
      .def("hard_sigmoid", hardSigmoid)
      .def("softmax", softmax)
      .def("log_softmax", logSoftmax)
      .def("layer_norm", layerNorm, required, optional, optional, required, required)
      .def("rms_norm", rmsNorm, required, optional, required, required)
      .def("batch_norm", batchNorm)
      .def("group_norm", groupNorm);
}

}  // namespace

void bindOperators(nb::module_& module, nb::class_<Builder>& builder) {
  module.def("real_scalar", scalar);
  module.def("integer_scalar", integerScalar);
  nb::class_<Window>(module, "Window").def(nb::init<Integers, Integers, Exprs, Exprs>());
  nb::class_<Pooling>(module, "Pooling").def(nb::init<Integers, Window, bool>());
  bindByName(builder);
  bindMovement(builder);
  bindIndexing(builder);
  bindLayers(builder);
}

}  // namespace kiln::bindings
