#pragma once

#include "passes/common/cloner.h"

// What the passes that work things out at compile time share.

namespace kiln::passes {

/// The outputs of a node as constants, or nothing where foldConstants leaves the node alone.
ir::Values foldedOutputs(const ir::Node& node);

/// A Cloner that folds constants as it goes, and replaces the sizes that are read from known tensors.
class FoldingCloner : public Cloner {
 public:
  /// Nodes with a result of more than `mostElements` are not folded.
  FoldingCloner(const ir::Module& module, OpenSizes openSizes, int64_t mostElements)
      : Cloner(module, openSizes), mostElements_(mostElements) {}

 protected:
  void copyNode(const ir::Node& node, ir::Builder& builder) override;

 private:
  bool resolveSizes(const ir::Node& node, const ir::Builder& builder);

  int64_t mostElements_;
  /// A back end has claimed these nodes as they are.
  bool isHandedOver_ = false;
};

/// Like copyInPlace, and gives the functions those sizes of their results that turn out to be known.
void refineInPlace(ir::Module& module, Cloner& cloner);

}  // namespace kiln::passes
