#include "sym/expr.h"

#include <gtest/gtest.h>

#include "support/error.h"
#include "sym/bounds.h"

namespace kiln::sym {
namespace {

TEST(Expr, EqualPolynomialsCompareEqual) {
  const Expr n = size("n");
  const Expr m = size("m");
  EXPECT_EQ((n + m) * (n - m), n * n - m * m);
  EXPECT_EQ(n + 3 - n, 3);
  EXPECT_NE(n, size("n"));
  EXPECT_EQ(toString(2 * n * m - floorDiv(n + 1, 2) - 7), "2*n*m - ((n + 1) / 2) - 7");
}

TEST(Expr, HashesTellApartWhatDiffersOnlyInsideAnAtom) {
  const Expr n = size("n");
  std::set<uint64_t> hashes;
  for (int64_t i = 1; i <= 1000; ++i) {
    EXPECT_EQ(hashOf(max(n - i, 0) * 2), hashOf(max(-i + n, 0) + max(n - i, 0)));
    hashes.insert({hashOf(max(n - i, 0)), hashOf(min(n, i)), hashOf(floorDiv(n, i + 1))});
  }
  EXPECT_EQ(hashes.size(), 3000);
}

TEST(Expr, DivisionRoundsDown) {
  EXPECT_EQ(floorDiv(-7, 2), -4);
  EXPECT_EQ(floorDiv(7, -2), -4);
  EXPECT_EQ(mod(-7, 2), 1);
  EXPECT_EQ(mod(7, -2), -1);
  EXPECT_EQ(floorDiv(7, 0), 0);
  EXPECT_EQ(mod(7, 0), 0);
}

TEST(Expr, OverflowIsAnError) {
  EXPECT_THROW(Expr(INT64_MAX) + 1, ModelError);
  EXPECT_THROW(size("n") * INT64_MAX * 2, ModelError);
  EXPECT_EQ(product(Exprs{INT64_MAX, INT64_MAX, 0}), 0);
}

TEST(Expr, TheEndsOfInt64ClampWithoutOverflow) {
  const Expr n = size("n");
  EXPECT_EQ(min(n, INT64_MAX), n);
  EXPECT_EQ(max(n, INT64_MIN), n);
  EXPECT_EQ(mod(INT64_MIN + 1, 3), 2);
  EXPECT_EQ(mod(INT64_MIN, 3), 1);
  const Expr any = symbol("any");
  EXPECT_EQ(substitute(max(any, INT64_MIN + 1), {{any, -5}}), -5);
  EXPECT_EQ(substitute(min(any, INT64_MAX - 1), {{any, 5}}), 5);
}

TEST(Expr, IndicesSplitAndRecombine) {
  const Expr n = size("n");
  const Expr row = index("row", 5);
  const Expr column = index("column", n);
  EXPECT_EQ(floorDiv(row * n + column, n), row);
  EXPECT_EQ(mod(row * n + column, n), column);

  for (const Exprs& shape : {Exprs{2, 3, 4, 5}, Exprs{n, 12, 64}, Exprs{3, n, size("m"), 2}}) {
    const Expr position = index("position", product(shape));
    EXPECT_EQ(toString(flatten(unflatten(position, shape), shape)), "position") << toString(shape);
  }
}

TEST(Bounds, ProvesThatAWindowStaysInside) {
  const Expr n = size("n");
  const Expr output = index("output", n - 2);
  const Expr tap = index("tap", 3);
  EXPECT_TRUE(provesLess(output + tap, n));
  EXPECT_FALSE(provesLess(output + tap + 1, n));
  EXPECT_TRUE(provesAtMost(min(n, 4), n));
  EXPECT_FALSE(provesNonNegative(n - 1));
}

}  // namespace
}  // namespace kiln::sym
