#include "ir/structure.h"

namespace kiln::ir {

const Op kRequire{"require"};
const Op kReadSizes{"read_sizes"};
const Op kIf{"if"};
const Op kLoop{"loop"};

Requirement requirementOf(const Node& require) {
  const Attributes& attributes = require.attributes;
  return {attributes.get<sym::Exprs>("slack").at(0), attributes.get<std::string>("message"),
          attributes.get<sym::Exprs>("details")};
}

}  // namespace kiln::ir
