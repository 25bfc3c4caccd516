#include "passes/named_pass.h"

#include "ir/verifier.h"

namespace kiln::passes {

const Option& NamedPass::defaultOf(std::string_view option) const {
  if (const auto found = defaults.find(option); found != defaults.end()) return found->second;
  std::string known;
  for (const auto& [other, value] : defaults) known += (known.empty() ? "" : ", ") + other;
  throw InputError("{} has no option {}; it has {}", name, quote(option), known.empty() ? "none" : known);
}

ir::Module NamedPass::run(const ir::Module& module, const Options& given) const {
  Options options = defaults;
  for (const auto& [option, value] : given) {
    ensure(defaultOf(option).index() == value.index(), "an option of a pass has the wrong kind");
    options[option] = value;
  }
  ir::Module result = function(module, options);
  try {
    verify(result);
  } catch (const InternalError& error) {
    throw InternalError("after the pass {}: {}", name, error.what());
  }
  return result;
}

}  // namespace kiln::passes
