#pragma once

#include <map>
#include <string>

#include "ir/module.h"

namespace kiln::ops {

extern const ir::Op kOpaque;

/// Gathers the operators that a model needs and that are not supported, for one error that lists them all.
class UnsupportedOperators {
 public:
  void add(const std::string& name, const std::string& node);
  /// Adds the node if it is opaque.
  void add(const ir::Node& node);
  /// Throws the ModelError, unless nothing was added.
  void refuse(std::string_view hint) const;

 private:
  struct Uses {
    std::string firstNode;
    std::string lastNode;
    int64_t count = 0;
  };

  std::map<std::string, Uses> uses_;
};

}  // namespace kiln::ops
