#include "bindings/builder.h"

#include "bindings/convert.h"
#include "bindings/ir_casters.h"
#include "ir/control_flow.h"
#include "ir/verifier.h"
#include "ops/table.h"
#include "passes/cleanup/cleanup_passes.h"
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
      .def("__hash__", [](const Expr& self) { return nb::hash(toPython(sym::toString(self))); })
      .def("__repr__", [](const Expr& self) { return toPython(sym::toString(self)); });

  module.def("symbol", [](nb::handle name, int64_t lowest, int64_t highest) {
    return sym::symbol(textFromPython(name), {lowest, highest});
  });
  module.def("symbols_in", [](const Expr& size) {
    std::set<Expr> symbols;
    sym::collectSymbols(size, symbols);
    return sym::Exprs(symbols.begin(), symbols.end());
  });
  module.def("size_min", sym::min);
  module.def("size_max", sym::max);
  module.def("proves_non_negative", sym::provesNonNegative);
  module.attr("MAX_SIZE") = sym::kMaxSize;
}

/// For a function value, stand-ins for its parameters and for its results.
nb::object signatureOf(const ValueHandle& self) {
  const auto standIns = [](const std::vector<ir::Type>& types) {
    ir::Values values;
    for (const ir::Type& type : types) values.push_back(ir::makeValue(type));
    return values;
  };
  const auto& signature = self.value->type.function;
  if (!signature) return nb::none();
  return nb::make_tuple(standIns(signature->parameters), standIns(signature->results));
}

/// A view of a constant, which Python must make read-only.
nb::list elementsOf(const ValueHandle& self) {
  return self.value->constant ? toPython(std::vector{*self.value->constant}) : nb::list();
}

void bindValues(nb::module_& module) {
  nb::class_<ValueHandle>(module, "Value")
      .def_prop_ro("dtype", [](const ValueHandle& self) { return self.value->type.dtype; })
      .def_prop_ro("shape", [](const ValueHandle& self) { return self.value->type.shape; })
      .def_prop_ro("rank", [](const ValueHandle& self) { return self.value->type.rank(); })
      .def_prop_ro("name", [](const ValueHandle& self) { return toPython(self.value->name); })
      .def_prop_ro("is_constant", [](const ValueHandle& self) { return self.value->constant.has_value(); })
      .def_prop_ro("signature", signatureOf)
      .def("elements", elementsOf)
      .def(
          "__eq__", [](const ValueHandle& a, const ValueHandle& b) { return a.value == b.value; },
          nb::is_operator())
      .def("__hash__", [](const ValueHandle& self) {
        return std::hash<ir::Value>()(self.value) / alignof(ir::ValueInfo);
      });
  module.def("parameter_like", [](const ir::Value& value) { return ir::makeValue(value->type); });
  module.def("parameter", [](nb::handle name, DType dtype, ir::Shape shape) {
    return ir::makeValue({dtype, std::move(shape)}, textFromPython(name));
  });
  module.def("constant", [](nb::handle name, nb::handle tagged) {
    nb::dict arrays;
    arrays[name] = tagged;
    return ir::makeConstant(tensorsFromPython(arrays).begin()->second);
  });
}

/// As in the text form, a tuple holds integers and a list holds sizes.
ir::Attribute attributeFromPython(const std::string& name, nb::handle given) {
  if (nb::isinstance<nb::str>(given)) return textFromPython(given);
  if (nb::isinstance<nb::float_>(given)) return nb::cast<double>(given);
  if (nb::isinstance<nb::bool_>(given)) return int64_t{nb::cast<bool>(given)};
  if (int64_t integer = 0; nb::try_cast(given, integer)) return integer;
  if (ir::Integers integers; nb::isinstance<nb::tuple>(given) && nb::try_cast(given, integers))
    return integers;
  if (sym::Exprs sizes; nb::isinstance<nb::list>(given) && nb::try_cast(given, sizes)) return sizes;
  if (DType dtype{}; nb::try_cast(nb::getattr(given, "name", nb::none()), dtype)) return dtype;
  throw InputError("the attribute {} cannot be {}", quote(name), nb::repr(given).c_str());
}

ir::Values addByName(Builder& builder, nb::handle op, ir::Values inputs, const nb::dict& given) {
  ir::Attributes attributes;
  for (const auto& [key, value] : given) {
    const std::string name = textFromPython(key);
    attributes[name] = attributeFromPython(name, value);
  }
  return builder.addMany(ops::operatorNamed(textFromPython(op)), std::move(inputs), std::move(attributes));
}

nb::object producerOf(const Builder& builder, const ir::Value& value) {
  const ir::Node* node = builder.producer(value);
  return node != nullptr ? nb::cast(ir::Node(*node)) : nb::none();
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
  bindInspection(module);
  bindDefinitions(module);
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
      .def("add", addByName)
      .def("producer", producerOf)
      .def("take_nodes", takeNodes)
      .def("branch", ir::addIf)
      .def("loop", ir::addLoop)
      .def("finish_block", &Builder::finish)
      .def("finish_module", finishModule);
  module.def("trip_index", [](const Expr& count) { return sym::index("trip", count); });
  bindOperators(module, builder);
  bindFunctions(module, builder);
}

}  // namespace kiln::bindings
