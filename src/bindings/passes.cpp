#include "bindings/passes.h"

#include "bindings/convert.h"
#include "driver/pass_table.h"
#include "ir/verifier.h"
#include "ops/table.h"
#include "passes/regions/region_passes.h"

namespace kiln::bindings {
namespace {

using passes::Names;

// Each reads a value of one kind of option, or says what it should have been.

const char* read(nb::handle given, bool& value) {
  return nb::try_cast(given, value, false) ? nullptr : "True or False";
}

const char* read(nb::handle given, int64_t& value) {
  return !nb::isinstance<nb::bool_>(given) && !nb::isinstance<nb::float_>(given) && nb::try_cast(given, value)
             ? nullptr
             : "an integer";
}

const char* read(nb::handle given, std::string& value) {
  if (!nb::isinstance<nb::str>(given)) return "a string";
  value = textFromPython(given);
  return nullptr;
}

const char* read(nb::handle given, DType& value) {
  const auto dtype = nb::isinstance<nb::str>(given) ? parseDType(textFromPython(given)) : std::nullopt;
  value = dtype.value_or(value);
  return dtype ? nullptr : "a dtype such as \"float16\"";
}

const char* read(nb::handle given, Names& value) {
  constexpr const char* kExpected = "a list of strings";
  if (nb::isinstance<nb::str>(given) || !nb::isinstance<nb::iterable>(given)) return kExpected;
  value.clear();
  for (const nb::handle item : given) {
    if (read(item, value.emplace_back()) != nullptr) return kExpected;
  }
  return nullptr;
}

ir::Module runPass(const ir::Module& module, nb::handle name, const nb::dict& given) {
  const passes::NamedPass& pass = driver::passNamed(textFromPython(name));
  passes::Options options;
  for (const auto item : given) {
    const std::string key = textFromPython(item.first);
    passes::Option& option = options[key] = pass.defaultOf(key);
    if (const char* expected = std::visit([&](auto& value) { return read(item.second, value); }, option)) {
      throw InputError("{} of {} must be {}, not {}", key, pass.name, expected,
                       nb::repr(item.second).c_str());
    }
  }
  return withoutGil([&] { return pass.run(module, options); });
}

ir::Module annotateByFunction(const ir::Module& module, nb::handle backend, nb::handle claims) {
  ir::Module result = passes::annotateTarget(module, textFromPython(backend), [&](const ir::Node& node) {
    return nb::cast<bool>(claims(ir::Node(node)));
  });
  verify(result);
  return result;
}

struct OptionToPython {
  nb::object operator()(bool value) const { return nb::bool_(value); }
  nb::object operator()(int64_t value) const { return nb::int_(value); }
  nb::object operator()(const std::string& value) const { return toPython(value); }
  nb::object operator()(DType value) const { return toPython(longName(value)); }
  nb::object operator()(const Names& names) const {
    nb::list items;
    for (const std::string& name : names) items.append(toPython(name));
    return nb::tuple(items);
  }
};

nb::dict passDefaults() {
  nb::dict table;
  for (const passes::NamedPass& pass : driver::allPasses()) {
    const nb::dict defaults;
    for (const auto& [name, value] : pass.defaults)
      defaults[toPython(name)] = std::visit(OptionToPython(), value);
    table[toPython(pass.name)] = defaults;
  }
  return table;
}

nb::list operatorNames() {
  nb::list names;
  for (const ir::Op* op : ops::allOperators()) names.append(toPython(op->name));
  return names;
}

driver::Step stepFromPython(nb::handle name, nb::handle function) {
  if (function.is_none()) return {textFromPython(name)};
  return {textFromPython(name), [function](const ir::Module& module) {
            const nb::gil_scoped_acquire gil;
            const nb::object result = function(ir::Module(module));
            return ir::Module(nb::cast<const ir::Module&>(result));
          }};
}

}  // namespace

driver::PassPlan planFromPython(nb::handle plan) {
  driver::PassPlan result;
  for (const nb::handle step : plan.attr("enabled")) {
    result.enabled.push_back(stepFromPython(nb::object(step[0]), nb::object(step[1])));
  }
  for (const nb::handle name : plan.attr("disabled")) result.disabled.push_back(textFromPython(name));
  const nb::object instrument = plan.attr("instrument");
  if (instrument.is_none()) return result;
  result.instrument = [function = nb::handle(instrument)](const std::string& name, double seconds,
                                                          const ir::Module& module) {
    const nb::gil_scoped_acquire gil;
    function(toPython(name), seconds, ir::Module(module));
  };
  return result;
}

void bindPasses(nb::module_& module) {
  module.def("run_pass", runPass);
  module.def("annotate_target", annotateByFunction);
  module.def("pass_defaults", passDefaults);
  module.def("operator_names", operatorNames);
}

}  // namespace kiln::bindings
