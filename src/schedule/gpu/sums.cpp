#include "schedule/gpu/sums.h"

namespace kiln::schedule::gpu {
namespace {

using loop::Value;

loop::WarpTile warpTileOf(const Tiling& tiling) {
  return {tiling.unitRows, tiling.unitColumns, tiling.pitch()};
}

}  // namespace

Sums::Sums(KernelWriter& writer, const Tiling& tiling, DType dtype) : w_(writer), t_(tiling) {
  if (t_.tensorCores) {
    const sym::Exprs digits =
        sym::unflatten(w_.thread(), sym::Exprs{t_.slices, t_.unitsDown, t_.unitsAcross, loop::kWarpThreads});
    slice_ = w_.let("slice", digits[0], t_.slices);
    down_ = w_.let("down", digits[1], t_.unitsDown);
    across_ = w_.let("across", digits[2], t_.unitsAcross);
    variables_ = {w_.variable(w_.constant({dtype, static_cast<int>(warpTileOf(t_).sumsPerThread())}, 0))};
    return;
  }
  // Four neighbouring threads make a square, since shared memory serves a wide read faster if pairs share it.
  const sym::Exprs digits =
      sym::unflatten(w_.thread(), sym::Exprs{t_.slices, t_.unitsDown / 2, t_.unitsAcross / 2, 2, 2});
  slice_ = w_.let("slice", digits[0], t_.slices);
  down_ = w_.let("down", digits[1] * 2 + digits[3], t_.unitsDown);
  across_ = w_.let("across", digits[2] * 2 + digits[4], t_.unitsAcross);
  for (int64_t i = 0; i < t_.unitRows * t_.unitColumns; ++i)
    variables_.push_back(w_.variable(w_.constant({dtype}, 0)));
}

void Sums::add(Value rows, Value columns) {
  if (t_.staged == DType::U8) columns = w_.bitcast(DType::I8, columns);
  w_.repeatUnrolled("step", t_.depth / t_.slices / t_.stepDepth(), [&](const sym::Expr& step) {
    const sym::Expr depth = (step * t_.slices + slice_) * t_.stepDepth();
    if (t_.tensorCores) {
      w_.warpProduct(variables_[0], rows, down_ * t_.unitRows * t_.pitch() + depth, columns,
                     across_ * t_.unitColumns * t_.pitch() + depth, warpTileOf(t_));
    } else {
      addInThread(w_.offset(rows, down_ * t_.pitch() + depth),
                  w_.offset(columns, across_ * t_.pitch() + depth));
    }
  });
}

/// A thread's rows, and its columns, alternate with those of the others.
void Sums::addInThread(Value rows, Value columns) {
  const auto lanes = static_cast<int>(t_.lanes());
  std::vector<Value> left;
  std::vector<Value> right;
  std::vector<Value> sums;
  for (int64_t i = 0; i < t_.unitRows; ++i)
    left.push_back(w_.load(rows, i * t_.unitsDown * t_.pitch(), lanes));
  for (int64_t j = 0; j < t_.unitColumns; ++j)
    right.push_back(w_.load(columns, j * t_.unitsAcross * t_.pitch(), lanes));
  for (const Value& variable : variables_) sums.push_back(w_.read(variable));
  for (int64_t lane = 0; lane < lanes; ++lane) {
    for (size_t i = 0; i < sums.size(); ++i) {
      const Value& row = left[i / right.size()];
      const Value& column = right[i % right.size()];
      const Value factor = w_.shuffle(row, row, {lane});
      sums[i] = w_.mulAdd(factor, w_.shuffle(column, column, {lane}), sums[i]);
    }
  }
  for (size_t i = 0; i < sums.size(); ++i) w_.write(variables_[i], sums[i]);
}

void Sums::spill(Value memory) {
  const auto at = [&](const sym::Expr& row, const sym::Expr& column) {
    return (slice_ * t_.rows() + row) * t_.sumsPitch() + column;
  };
  if (t_.tensorCores) {
    const loop::WarpTile tile = warpTileOf(t_);
    const Value sums = w_.read(variables_[0]);
    for (int64_t i = 0; i < tile.sumsPerThread(); i += 2) {
      w_.store(memory,
               at(down_ * tile.rows + tile.rowOf(i, w_.thread()),
                  across_ * tile.columns + tile.columnOf(i, w_.thread())),
               w_.shuffle(sums, sums, {i, i + 1}));
    }
    return;
  }
  for (int64_t i = 0; i < std::ssize(variables_); ++i) {
    w_.store(memory,
             at(down_ + i / t_.unitColumns * t_.unitsDown, across_ + i % t_.unitColumns * t_.unitsAcross),
             w_.read(variables_[i]));
  }
}

}  // namespace kiln::schedule::gpu
