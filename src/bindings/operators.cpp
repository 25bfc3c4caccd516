#include <nanobind/stl/string_view.h>

#include "bindings/builder.h"
#include "bindings/convert.h"
#include "bindings/ir_casters.h"
#include "ops/algebra/signal.h"
#include "ops/common/constants.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/compact.h"
#include "ops/movement/concat.h"
#include "ops/movement/movement.h"
#include "ops/table.h"
#include "ops/vision/regions.h"

namespace kiln::bindings {
namespace {

using namespace ops;
using ir::Builder;
using ir::Integers;
using ir::Value;

/// The fields of `Declaration` in python/tensorkiln/_graph/declarations.py.
nb::tuple declarationOf(const ir::Op& op, std::string_view subject) {
  static constexpr std::array kKinds{"integer", "flag",     "axis", "real", "text",
                                     "dtype",   "integers", "axes", "size", "sizes"};
  static constexpr std::array kTraits{"elementwise", "commutative", "linear",         "picks",
                                      "view",        "product",     "reduction",      "pooling",
                                      "norm",        "fits_halves", "needs_rounding", "internal"};
  nb::list operands;
  for (const ir::Operand& operand : op.operands) {
    operands.append(nb::make_tuple(operand.name, operand.is(ir::kOptional), operand.is(ir::kVariadic),
                                   operand.is(ir::kOwnDType)));
  }
  nb::list attributes;
  for (const ir::Parameter& parameter : op.attributes) {
    attributes.append(nb::make_tuple(
        parameter.name, kKinds.at(static_cast<size_t>(parameter.kind)), parameter.use == ir::kOptional,
        parameter.fallback ? attributeToPython(*parameter.fallback) : nb::none(), parameter.choices));
  }
  nb::list traits;
  for (size_t bit = 0; bit < kTraits.size(); ++bit) {
    if (op.has(static_cast<ir::Trait>(1 << bit))) traits.append(kTraits[bit]);
  }
  return nb::make_tuple(op.name, subject, op.doc, operands, attributes, op.results, traits, op.onnx);
}

nb::list declarations() {
  nb::list all;
  for (const Family* family : allFamilies()) {
    for (const ir::Op* op : family->operators) all.append(declarationOf(*op, family->subject));
  }
  return all;
}

}  // namespace

void bindOperators(nb::module_& module, nb::class_<Builder>& builder) {
  module.def("declarations", declarations);
  module.def("real_scalar", scalar);
  module.def("integer_scalar", integerScalar);
  // The helpers that Python shares with the ONNX importer. Everything else is added by name.
  builder.def("cast", ops::cast)
      .def("bitcast", ops::bitcast)
      .def("reshape", reshape)
      .def("unsqueeze", unsqueeze)
      .def("slice", sliceAxis)
      .def("broadcast_to", broadcastTo)
      .def("iota", iota)
      .def("sizes", sizes)
      .def("nonzero", nonZero)
      .def("fourier", [](Builder& self, const Value& x, const sym::Expr& length, bool inverse,
                         bool oneSided) { return fourier(self, x, {length, inverse, oneSided}); })
      .def("region_align", [](Builder& self, const Value& x, const Value& boxes, const Value& images,
                              const Integers& bins, double scale, int64_t samples, bool halfPixel) {
        return regionAlign(self, x, boxes, images, {bins, scale}, {samples, halfPixel});
      });
}

}  // namespace kiln::bindings
