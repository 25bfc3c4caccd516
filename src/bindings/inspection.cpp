#include "bindings/attachments.h"
#include "bindings/builder.h"
#include "bindings/convert.h"
#include "bindings/ir_casters.h"
#include "driver/build_id.h"
#include "ir/structure.h"
#include "ir/verifier.h"
#include "ops/table.h"
#include "passes/common/rewriter.h"

namespace kiln::bindings {
namespace {

using ir::Block;
using ir::Node;

template <typename Holder>
nb::dict attributesOf(const Holder& holder) {
  nb::dict attributes;
  for (const auto& [name, attribute] : holder.attributes)
    attributes[toPython(name)] = attributeToPython(attribute);
  return attributes;
}

/// name: (body, attributes)
nb::dict bodiesOf(const ir::Module& module) {
  nb::dict bodies;
  for (const auto& [name, function] : module.functions)
    bodies[toPython(name)] = nb::make_tuple(Block(function.body), attributesOf(function));
  return bodies;
}

nb::list outputNamesOf(const ir::Module& module) {
  nb::list names;
  for (const std::string& name : module.outputNames) names.append(toPython(name));
  return names;
}

/// The rule works on a copy of the node in a builder of its own, so that a replacement may use the node's
/// result, and what the rule adds without using it leaves no trace.
ir::Module rewriteModule(const ir::Module& module, nb::handle rule) {
  ir::Module result = passes::rewrite(module, [&](ir::Builder& builder, const Node& node) {
    Node copy = node;
    for (ir::Value& output : copy.outputs) output = ir::makeValue(output->type);
    ir::Builder scratch(&builder);
    scratch.append(copy);
    auto results = nb::cast<ir::Values>(rule(nb::cast(&scratch, nb::rv_policy::reference), std::move(copy)));
    if (!results.empty()) takeNodes(builder, scratch);
    return results;
  });
  ir::verify(result);
  return result;
}

void checkOperatorName(nb::handle text) {
  using namespace ir;
  const std::string name = textFromPython(text);
  for (const Op* op : {&kIf, &kLoop, &kCall, &kFunction, &kClosure, &kApply, &kRegion}) {
    if (op->name == name) return;
  }
  ops::operatorNamed(name);
}

}  // namespace

nb::object attributeToPython(const ir::Attribute& attribute) {
  if (const auto* text = std::get_if<std::string>(&attribute)) return toPython(*text);
  if (const auto* integers = std::get_if<ir::Integers>(&attribute)) return nb::tuple(nb::cast(*integers));
  if (const auto* dtype = std::get_if<DType>(&attribute)) {
    return nb::module_::import_("tensorkiln._support.arrays").attr("numpy_dtype")(*dtype);
  }
  return std::visit([](const auto& held) { return nb::cast(held); }, attribute);
}

void bindInspection(nb::module_& module) {
  nb::class_<Node>(module, "Node")
      .def_prop_ro("operator", [](const Node& self) { return toPython(self.op->name); })
      .def_prop_ro("inputs", [](const Node& self) { return self.inputs; })
      .def_prop_ro("outputs", [](const Node& self) { return self.outputs; })
      .def_prop_ro("attributes", attributesOf<Node>)
      .def_prop_ro("origin", [](const Node& self) { return toPython(self.origin); })
      .def_prop_ro("blocks", [](const Node& self) { return self.blocks; });
  nb::class_<Block>(module, "Block")
      .def_prop_ro("parameters", [](const Block& self) { return self.parameters; })
      .def_prop_ro("nodes", [](const Block& self) { return self.nodes; })
      .def_prop_ro("results", [](const Block& self) { return self.results; });
  auto graph = nb::borrow<nb::class_<ir::Module>>(module.attr("Module"));
  bindAttachments(graph);
  graph.def("main", [](const ir::Module& self) { return self.main; })
      .def("functions", bodiesOf)
      .def("output_names", outputNamesOf)
      .def("rewrite", rewriteModule);
  module.def("build_id", driver::buildId);
  module.def("nvrtc_id", [](nb::handle target) {
    const std::string name = textFromPython(target);
    return toPython(withoutGil([&] { return driver::nvrtcId(name); }));
  });
  module.def("check_operator_name", checkOperatorName);
}

}  // namespace kiln::bindings
