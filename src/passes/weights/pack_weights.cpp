#include "passes/weights/pack_weights.h"

#include <algorithm>
#include <map>

#include "ops/algebra/matmul.h"
#include "ops/common/operands.h"
#include "ops/elementwise/elementwise.h"
#include "ops/indexing/gather.h"
#include "ops/quantization/quantize.h"
#include "passes/common/rewriter.h"
#include "passes/weights/packer.h"

namespace kiln::passes {
namespace {

/// Packs each matrix once.
class PackedMatrices {
 public:
  explicit PackedMatrices(bool onlyBlocks) : onlyBlocks_(onlyBlocks) {}

  const PackedMatrix* find(const QuantizedMatrix& matrix) const {
    const auto [first, last] = entries_.equal_range(matrix.codes.data);
    const auto found =
        std::find_if(first, last, [&](const auto& entry) { return entry.second.first == matrix; });
    return found == last ? nullptr : &found->second.second;
  }

  const PackedMatrix* provide(const QuantizedMatrix& matrix, bool isWanted = false) {
    if (const PackedMatrix* known = find(matrix)) return known;
    if (onlyBlocks_ && !isWanted && matrix.scales.span == 0 && matrix.steps.span == 0) return nullptr;
    auto packed = pack(matrix);
    if (!packed) return nullptr;
    return &entries_.emplace(matrix.codes.data, std::pair(matrix, std::move(*packed)))->second.second;
  }

 private:
  bool onlyBlocks_;
  std::multimap<const std::byte*, std::pair<QuantizedMatrix, PackedMatrix>> entries_;
};

/// A product reads 16-bit data as it is stored.
ir::Value storedData(ir::Builder& builder, const ir::Value& x) {
  const ir::Node* cast = builder.producer(x);
  const ir::Value& source = cast != nullptr && cast->is(ops::kCast) ? cast->inputs[0] : x;
  return x->type.dtype == DType::F32 && ops::workingType(source->type.dtype) == DType::F32 ? source : x;
}

ir::Values packProduct(PackedMatrices& matrices, ir::Builder& builder, const ir::Node& node) {
  const bool rounds = node.is(ops::kQuantizedMatMul);
  if ((!rounds && !node.is(ops::kMatMul) && !node.is(ops::kMixedMatMul)) ||
      ops::workingType(node.outputs[0]->type.dtype) != DType::F32)
    return {};
  const auto matrix = matchWeights(builder, node.inputs[1]);
  const PackedMatrix* packed = matrix ? matrices.provide(*matrix, rounds) : nullptr;
  if (packed == nullptr) return {};
  ir::Attributes attributes = packed->layout.attributes();
  attributes["rounds"] = int64_t{rounds};
  const ir::Value sums = builder.add(ops::kPackedMatMul, {storedData(builder, node.inputs[0]), packed->words},
                                     std::move(attributes));
  return {ops::cast(builder, sums, node.outputs[0]->type.dtype)};
}

/// A table whose bytes are looked up before they are dequantised is small as it is.
ir::Values packLookup(PackedMatrices& matrices, ir::Builder& builder, const ir::Node& node) {
  if (!node.is(ops::kGather) && !node.is(ops::kMul) && !node.is(ops::kDequantize)) return {};
  const auto lookup = matchLookup(builder, node);
  if (!lookup) return {};
  const bool widensTable = node.is(ops::kGather) || lookup->matrix.codes.packedBits != 0;
  const PackedMatrix* packed = widensTable ? matrices.provide(lookup->matrix) : matrices.find(lookup->matrix);
  if (packed == nullptr) return {};
  return {builder.add(ops::kPackedGather, {packed->words, lookup->indices}, packed->layout.attributes())};
}

bool hasConstantBytes(const ir::Module& module) {
  bool found = false;
  forEachNode(module, [&](const ir::Node& node) {
    for (const ir::Value& input : node.inputs) found |= input->constant && ops::isByte(input->type.dtype);
  });
  return found;
}

ir::Module packMatrices(const ir::Module& module, bool onlyBlocks) {
  if (!hasConstantBytes(module)) return module;
  PackedMatrices matrices(onlyBlocks);
  const ir::Module products = rewrite(module, std::bind_front(packProduct, std::ref(matrices)));
  return rewrite(products, std::bind_front(packLookup, std::ref(matrices)));
}

}  // namespace

ir::Module packWeights(const ir::Module& module) { return packMatrices(module, /*onlyBlocks=*/false); }
ir::Module packBlockedWeights(const ir::Module& module) { return packMatrices(module, /*onlyBlocks=*/true); }

}  // namespace kiln::passes
