#pragma once

#include <functional>
#include <optional>
#include <variant>

#include "ir/module.h"

// A routine says how one thread works through a row. Its kind says what comes out, so that many threads can
// share the row.

namespace kiln::ops {

using Scalars = std::vector<ir::Scalar>;

/// How a stretch of a row is summed up in a few numbers. `join` is associative, but for rounding.
struct Totals {
  Scalars identity;
  std::function<Scalars(const Scalars& element)> of;
  std::function<Scalars(const Scalars& earlier, const Scalars& later)> join;
  /// What a total from the start of a row stands for, in the dtype of the element's first part.
  std::function<ir::Scalar(const Scalars& total)> result;
};

/// Totals that are one number, in the dtype of `identity`, of elements in `dtype`.
Totals plainTotals(DType dtype, const ir::Scalar& identity,
                   ir::Scalar (*combine)(const ir::Scalar&, const ir::Scalar&));

/// For each point of `rows` and each `step`, something is done with the total of the elements so far.
struct Scan {
  sym::Exprs rows;
  sym::Expr step;
  Scalars element;
  Totals totals;
  /// A step's total leaves out its own element.
  bool exclusive = false;
  /// No two steps store to one place.
  std::function<ir::Statements(const ir::Values& outputs, const ir::Scalar& result)> write;
};

/// For each point of `rows`, the first values of `item` by rising `key`, and of equal ones the earliest.
struct Ranking {
  sym::Exprs rows;
  sym::Expr item;
  /// An i32 or an i64.
  ir::Scalar key;
  /// The item that is number `rank` in the order goes to this place of the output.
  sym::Expr rank;
  sym::Exprs place;
  /// If there is one, it decides instead of the keys whether one i64 item comes before another.
  std::function<ir::Scalar(const ir::Scalar&, const ir::Scalar&)> before;
};

/// Goes through all the items of a ranking while they qualify, and keeps those that no kept one hides. The
/// ranking's output gets the kept ones, as far as it has room.
struct Sieve {
  Ranking ranking;
  ir::Scalar qualifies;
  /// All that `hides` needs to know of an item.
  Scalars features;
  std::function<ir::Scalar(const Scalars& kept, const Scalars& candidate)> hides;
};

using RoutineKind = std::variant<Scan, Ranking, Sieve>;

/// Absent if the node's operator declares none. Outputs start as its routine says.
std::optional<RoutineKind> kindOf(const ir::Node& node);

// Each answers for the operators of one file, and is listed in kindOf.

std::optional<RoutineKind> kindOfCompaction(const ir::Op& op, ir::Call& call);
std::optional<RoutineKind> kindOfScan(const ir::Op& op, ir::Call& call);
std::optional<RoutineKind> kindOfSort(const ir::Op& op, ir::Call& call);
std::optional<RoutineKind> kindOfSuppression(const ir::Op& op, ir::Call& call);

}  // namespace kiln::ops
