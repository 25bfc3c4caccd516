#include <unordered_map>

#include "bindings/builder.h"
#include "bindings/convert.h"
#include "bindings/ir_casters.h"
#include "passes/common/rewriter.h"
#include "passes/functions/function_passes.h"

namespace kiln::bindings {
namespace {

using sym::Expr;

nb::tuple partsOfAtom(const sym::Atom& atom) {
  static constexpr std::array kNames{"symbol", "index", "floor_div", "mod", "min", "max"};
  return nb::make_tuple(kNames.at(static_cast<size_t>(atom.kind)), atom.left, atom.right);
}

/// The outermost operation of a size that is not a constant, and its two operands.
nb::tuple partsOf(const Expr& size) {
  if (const sym::Atom* atom = size.asAtom()) return partsOfAtom(*atom);
  sym::Term first = size.terms().front();
  const Expr term({first}, 0);
  if (size != term) return nb::make_tuple("add", term, size - term);
  const Expr factor(first.factors.back());
  first.factors.pop_back();
  return nb::make_tuple("mul", first.factors.empty() ? Expr(first.coefficient) : Expr({first}, 0), factor);
}

/// The axes of the result, and the steps of the formula for one element, operands first. None for a node
/// that is not defined by a formula.
nb::object formulaOf(const ir::Node& node) {
  static constexpr std::array kKinds{"constant", "index", "load", "apply", "cast",
                                     "bitcast",  "when",  "bind", "reduce"};
  if (node.op->compute == nullptr) return nb::none();
  const ir::Compute compute = ir::computeOf(node);
  std::unordered_map<const ir::ScalarNode*, size_t> positions;
  nb::list steps;
  ir::visit(compute.body, [&](const ir::Scalar& scalar) {
    nb::list operands;
    for (const ir::Scalar& operand : scalar->operands) operands.append(positions.at(operand.get()));
    positions[scalar.get()] = steps.size();
    steps.append(nb::make_tuple(kKinds.at(static_cast<size_t>(scalar->kind)), scalar->dtype,
                                toPython(nameOf(scalar->op)), operands, scalar->indices,
                                scalar->tensor ? nb::cast(scalar->tensor) : nb::none(),
                                isFloat(scalar->dtype) ? nb::cast(scalar->real) : nb::cast(scalar->integer)));
  });
  return nb::make_tuple(compute.axes, steps);
}

/// A block without parameters that uses the node's inputs. None for a node that is not a composite.
nb::object expansionOf(const ir::Node& node) {
  if (node.op->expand == nullptr) return nb::none();
  ir::Builder builder;
  builder.setOrigin(node.origin);
  ir::Values results = passes::expand(builder, node);
  return nb::cast(builder.finish({}, std::move(results)));
}

}  // namespace

void bindDefinitions(nb::module_& module) {
  module.def("parts_of", partsOf);
  module.def("formula_of", formulaOf);
  module.def("expansion_of", expansionOf);
  module.def("symbols_defined_by", [](const ir::Node& node) { return node.defines; });
  module.def("resolve_functions", passes::resolveFunctions);
  module.def("sizes_of_function", [](const ir::Module& self, nb::handle name) {
    return self.functions.at(textFromPython(name)).signature.sizes;
  });
}

}  // namespace kiln::bindings
