#include "eval/contraction.h"

#include "eval/batch.h"
#include "eval/matrix_tiles.h"
#include "support/element.h"
#include "support/padding.h"

namespace kiln::eval {
namespace {

using Kind = ir::ScalarNode::Kind;

/// Smaller products are not worth setting up.
constexpr int64_t kLeastWork = 4096;
/// How many elements of each factor are held at a time. The right one's stay in the cache.
constexpr int64_t kLeftTile = int64_t{1} << 22;
constexpr int64_t kRightTile = int64_t{1} << 15;
/// Up to here, a double holds a sum of products of bytes exactly.
constexpr int64_t kMostTermsOfBytes = int64_t{1} << 36;

/// One factor as a matrix for each value of the shared axes, with a row for each value of its own axes.
struct Factor {
  ir::Scalar element;
  sym::Exprs ownAxes;
  int64_t rowCount = 0;
  /// Shared axes, own axes, reduced axes.
  Grid grid;
};

sym::Exprs join(sym::Exprs a, const sym::Exprs& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// Rewrites rows of `depth` elements as panels of [depth, kTileColumns].
std::vector<double> asPanels(const std::vector<double>& rows, int64_t depth) {
  std::vector<double> panels(rows.size());
  for (int64_t first = 0; first < std::ssize(rows); first += kTileColumns * depth) {
    for (int64_t k = 0; k < depth; ++k) {
      for (int64_t j = 0; j < kTileColumns; ++j)
        panels[first + k * kTileColumns + j] = rows[first + j * depth + k];
    }
  }
  return panels;
}

class Contraction {
 public:
  Contraction(const ir::ScalarNode& sum, const sym::Exprs& axes, const Environment& environment)
      : environment_(environment),
        dtype_(sum.dtype),
        left_{sum.operands[0]->operands[0]},
        right_{sum.operands[0]->operands[1]},
        depth_(gridOver(sum.indices).size()) {
    const auto inLeft = ir::freeSymbols(left_.element);
    const auto inRight = ir::freeSymbols(right_.element);
    for (const sym::Expr& axis : axes) {
      if (inLeft.contains(axis) == inRight.contains(axis)) {
        shared_.push_back(axis);
      } else {
        (inLeft.contains(axis) ? left_ : right_).ownAxes.push_back(axis);
      }
    }
    for (Factor* factor : {&left_, &right_}) {
      factor->rowCount = gridOver(factor->ownAxes).size();
      factor->grid = gridOver(join(join(shared_, factor->ownAxes), sum.indices));
    }
    if (left_.rowCount > right_.rowCount) std::swap(left_, right_);
  }

  bool isWorthwhile() const {
    if (!isFloat(dtype_) && depth_ > kMostTermsOfBytes) return false;
    return left_.rowCount > 1 && depth_ > 0 && depth_ >= kLeastWork / left_.rowCount / right_.rowCount;
  }

  ir::Scalar evaluate() const {
    const Grid grid = gridOver(join(join(shared_, left_.ownAxes), right_.ownAxes));
    Tensor result = Tensor::allocate(dtype_, grid.shape);
    const int64_t matrixBytes = left_.rowCount * right_.rowCount * byteSize(dtype_);
    for (int64_t matrix = 0; matrix * matrixBytes < result.byteCount(); ++matrix) {
      multiply(matrix, result.mutableData() + matrix * matrixBytes);
    }
    return ir::load(ir::makeConstant(std::move(result)), grid.axes);
  }

 private:
  Grid gridOver(const sym::Exprs& axes) const { return {axes, environment_.valuesOf(sym::extentsOf(axes))}; }

  /// Some rows of a factor, and then zeros up to a multiple of kTileColumns rows.
  std::vector<double> rows(const Factor& factor, int64_t matrix, int64_t firstRow, int64_t rowCount) const {
    std::vector<double> elements(roundUp(rowCount, kTileColumns) * depth_);
    const int64_t begin = (matrix * factor.rowCount + firstRow) * depth_;
    forEachPiece(begin, begin + rowCount * depth_, [&](int64_t first, int64_t count) {
      Batch batch(environment_, factor.grid, first, count);
      const Lanes& lanes = batch.evaluate(factor.element);
      std::ranges::copy(lanes.reals, elements.begin() + (first - begin));
      std::ranges::transform(lanes.integers, elements.begin() + (first - begin),
                             [](int64_t value) { return static_cast<double>(value); });
    });
    return elements;
  }

  void multiply(int64_t matrix, std::byte* result) const {
    const int64_t bytes = byteSize(dtype_);
    const int64_t leftStep = kLeftTile / depth_ + 1;
    const int64_t rightStep = (kRightTile / depth_ / kTileColumns + 1) * kTileColumns;
    for (int64_t row = 0; row < left_.rowCount; row += leftStep) {
      const int64_t height = std::min(leftStep, left_.rowCount - row);
      const std::vector<double> left = rows(left_, matrix, row, height);
      for (int64_t column = 0; column < right_.rowCount; column += rightStep) {
        const int64_t width = std::min(rightStep, right_.rowCount - column);
        const std::vector<double> right = asPanels(rows(right_, matrix, column, width), depth_);
        for (int64_t i = 0; i < height; i += kTileRows) {
          checkpoint();
          multiplyRows(&left[i * depth_], std::min(kTileRows, height - i), right.data(), width,
                       result + ((row + i) * right_.rowCount + column) * bytes);
        }
      }
    }
  }

  void multiplyRows(const double* left, int64_t height, const double* right, int64_t width,
                    std::byte* result) const {
    const int64_t bytes = byteSize(dtype_);
    for (int64_t first = 0; first < width; first += kTileColumns) {
      const TileSums sums = multiplyTile(left, right + first * depth_, depth_);
      for (int64_t i = 0; i < height; ++i) {
        for (int64_t j = 0; j < std::min(kTileColumns, width - first); ++j)
          store(result + (i * right_.rowCount + first + j) * bytes, sums[i][j]);
      }
    }
  }

  void store(std::byte* at, double sum) const {
    isFloat(dtype_) ? writeFloat(dtype_, at, sum) : writeInteger(dtype_, at, static_cast<int64_t>(sum));
  }

  const Environment& environment_;
  DType dtype_;
  Factor left_;
  Factor right_;
  int64_t depth_;
  sym::Exprs shared_;
};

/// Whether an integer comes from a byte, or is the zero of padding.
bool isWidenedByte(const ir::Scalar& factor) {
  if (factor->kind == Kind::When) return std::ranges::all_of(factor->operands, isWidenedByte);
  if (factor->kind == Kind::Constant) return factor->integer >= INT8_MIN && factor->integer <= UINT8_MAX;
  return factor->kind == Kind::Cast && isSigned(factor.dtype()) && byteSize(factor->operands[0].dtype()) == 1;
}

bool isSumOfProducts(const ir::ScalarNode& node, const sym::Exprs& axes) {
  if (node.kind != Kind::Reduce || node.op != ir::Arithmetic::Add) return false;
  std::set<sym::Expr> inExtents;
  for (const sym::Expr& index : node.indices) sym::collectSymbols(sym::extentOf(index), inExtents);
  const ir::Scalar& term = node.operands[0];
  return term->kind == Kind::Apply && term->op == ir::Arithmetic::Mul &&
         (isFloat(node.dtype) || std::ranges::all_of(term->operands, isWidenedByte)) &&
         std::ranges::none_of(axes, [&](const sym::Expr& axis) { return inExtents.contains(axis); });
}

}  // namespace

ir::Scalar precomputeContractions(const ir::Compute& compute, const Environment& environment) {
  // Down the first operands, past casts and a bias: whatever lies there is evaluated for every element.
  ir::Scalar sum = compute.body;
  while (sum->kind == Kind::Cast || sum->kind == Kind::Apply) sum = ir::Scalar(sum->operands[0]);
  if (!isSumOfProducts(*sum, compute.axes)) return compute.body;
  const Contraction contraction(*sum, compute.axes, environment);
  if (!contraction.isWorthwhile()) return compute.body;
  const ir::Scalar result = contraction.evaluate();
  return ir::transform(compute.body,
                       [&](const ir::Scalar& node) { return node.get() == sum.get() ? result : node; });
}

}  // namespace kiln::eval
