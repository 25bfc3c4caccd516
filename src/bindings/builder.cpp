#include "bindings/builder.h"

#include "bindings/convert.h"
#include "bindings/ir_casters.h"
#include "ir/control_flow.h"
#include "ir/verifier.h"
#include "passes/passes.h"
#include "sym/bounds.h"

namespace kiln::bindings {
namespace {

using ir::Builder;
using sym::Expr;

void bindSizes(nb::module_& module) {
  nb::class_<Symbolic> symbolic(module, "Symbolic");
  const auto bindOperator = [&](const std::string& name, Expr (*apply)(const Expr&, const Expr&)) {
    symbolic.def(("__" + name + "__").c_str(), apply, nb::is_operator());
    symbolic.def(("__r" + name + "__").c_str(), [apply](const Expr& a, const Expr& b) { return apply(b, a); },
                 nb::is_operator());
  };
  bindOperator("add", [](const Expr& a, const Expr& b) { return a + b; });
  bindOperator("sub", [](const Expr& a, const Expr& b) { return a - b; });
  bindOperator("mul", [](const Expr& a, const Expr& b) { return a * b; });
  bindOperator("floordiv", sym::floorDiv);
  bindOperator("mod", sym::mod);
  symbolic.def("__neg__", [](const Expr& self) { return -self; })
      .def(
          "__eq__", [](const Expr& a, const Expr& b) { return a == b; }, nb::is_operator())
      .def("__repr__", [](const Expr& self) { return toPython(sym::toString(self)); });

  module.def("symbol", [](nb::handle name, int64_t lowest, int64_t highest) {
    return sym::symbol(textFromPython(name), {lowest, highest});
  });
  module.def("size_min", sym::min);
  module.def("size_max", sym::max);
  module.def("proves_non_negative", sym::provesNonNegative);
  module.attr("MAX_SIZE") = sym::kMaxSize;
}

void bindValues(nb::module_& module) {
  nb::class_<ValueHandle>(module, "Value")
      .def_prop_ro("dtype", [](const ValueHandle& self) { return self.value->type.dtype; })
      .def_prop_ro("shape", [](const ValueHandle& self) { return self.value->type.shape; })
      .def_prop_ro("rank", [](const ValueHandle& self) { return self.value->type.rank(); });
  module.def("parameter", [](nb::handle name, DType dtype, ir::Shape shape) {
    return ir::makeValue({dtype, std::move(shape)}, textFromPython(name));
  });
  module.def("constant", [](nb::handle name, nb::handle tagged) {
    nb::dict arrays;
    arrays[name] = tagged;
    return ir::makeConstant(tensorsFromPython(arrays).begin()->second);
  });
}

ir::Module finishModule(Builder& builder, ir::Values inputs, const nb::dict& outputs) {
  ir::Module module;
  ir::Values results;
  for (const auto& [name, value] : outputs) {
    module.outputNames.push_back(textFromPython(name));
    results.push_back(nb::cast<ir::Value>(value));
  }
  module.main = builder.finish(std::move(inputs), std::move(results));
  ir::verify(module);
  return passes::eliminateDeadCode(module);
}

}  // namespace

void bindBuilder(nb::module_& module) {
  bindSizes(module);
  bindValues(module);
  const nb::class_<ir::Block> block(module, "Block");
  nb::class_<Builder> builder(module, "Builder");
  builder.def(nb::init<>())
      .def(nb::init<const Builder*>(), nb::keep_alive<1, 2>())
      .def("set_origin", [](Builder& self, nb::handle origin) { self.setOrigin(textFromPython(origin)); })
      .def("require",
           [](Builder& self, const Expr& slack, nb::handle message, const sym::Exprs& details) {
             self.require({slack, textFromPython(message), details});
           })
      .def("read_sizes", [](Builder& self, const ir::Value& tensor, int64_t lowest,
                            int64_t highest) { return self.readSizes(tensor, {lowest, highest}); })
      .def("branch", ir::addIf)
      .def("loop", ir::addLoop)
      .def("finish_block", &Builder::finish)
      .def("finish_module", finishModule);
  module.def("trip_index", [](const Expr& count) { return sym::index("trip", count); });
  bindOperators(module, builder);
}

}  // namespace kiln::bindings
