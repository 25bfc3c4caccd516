#pragma once

#include "../common/graphs.h"
#include "ir/printer.h"
#include "passes/arithmetic/arithmetic_passes.h"
#include "passes/cleanup/cleanup_passes.h"

namespace kiln::test {

using Pass = ir::Module (*)(const ir::Module&);

inline ir::Value constant(const Dims& shape, const Reals& values) {
  return ir::makeConstant(floats(shape, values));
}

/// The printed module without its header and last line.
inline std::string bodyOf(const ir::Module& module) {
  const std::string text = ir::print(module);
  const size_t start = text.find("{\n") + 1;
  return text.substr(start, text.rfind('}') - start);
}

class PassTest : public GraphTest {
 protected:
  /// Runs a pass on the nodes that `results` need, and checks that it keeps validity, types and numbers.
  ir::Module apply(Pass pass, const ir::Values& results) {
    const ir::Module before = passes::eliminateDeadCode(module(results));
    ir::Module after = pass(before);
    ir::verify(after);
    const std::vector<Tensor> expected = eval::evaluate(before, feeds());
    const std::vector<Tensor> actual = eval::evaluate(after, feeds());
    for (size_t i = 0; i < results.size(); ++i) {
      EXPECT_EQ(after.main.results.at(i)->type, results[i]->type);
      EXPECT_TRUE(matches(actual.at(i), expected[i], 1e-5)) << ir::print(after);
    }
    return after;
  }

  /// The names of the operators that are left.
  std::string operatorsAfter(Pass pass, const ir::Values& results) {
    std::string names;
    for (const ir::Node& node : apply(pass, results).main.nodes) {
      if (node.outputs.empty()) continue;
      names += (names.empty() ? "" : " ") + std::string(node.op->name);
    }
    return names;
  }
};

}  // namespace kiln::test
