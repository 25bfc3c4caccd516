// Products with packed weights. Many rows take tiles like any product, and their feed decodes the weights.
// One row decodes them in registers: a block owns some columns of a product, and the same columns of those
// that read it.
//
//   load the weights, if they fit the registers      these need not wait for the launch before
//   for product:
//     for piece in the thread's share of the depth:  neighbouring threads take neighbouring columns
//       sum += the row's terms x the column's
//   exchange the sums; barrier
//   for product:
//     epilogue(a column, summed over its threads)

#include <fmt/format.h>

#include <algorithm>

#include "schedule/estimate.h"
#include "schedule/gpu/schedules.h"
#include "schedule/gpu/space.h"

namespace kiln::schedule::gpu {
namespace {

using loop::Value;

constexpr int64_t kStreamingThreads = 256;
/// The words of fewer columns would not fill a sector of memory.
constexpr int64_t kLeastStreamedColumns = 8;
/// Terms that lie in one word, and those that usually share a scale.
constexpr int kQuadTerms = 4;
constexpr int64_t kPieceQuads = 8;
/// The pieces that a thread has on their way at once.
constexpr int64_t kPiecesInFlight = 4;

/// Products of which each but the first reads the one before it.
using Dependants = std::span<const Product>;

class StreamWriter {
 public:
  StreamWriter(Plan& plan, const Bundle& bundle, std::span<const Product> products)
      : w_(plan), products_(products), depth_(countOf(products.front().depth).offset()) {
    for (size_t first = 0, end = 1; first < bundle.size(); ++end) {
      if (end < bundle.size() && bundle[end].readsPrevious) continue;
      runs_.push_back(products.subspan(first, end - first));
      first = end;
    }
    while (across_ > kLeastStreamedColumns && blocks() < 2 * plan.machine.gpu->multiprocessors) across_ /= 2;
    while (depth_ % (quads_ * kQuadTerms) != 0) quads_ /= 2;
  }

  void write() {
    const sym::Expr rows = countOf(products_.front().left.lines);
    const sym::Exprs digits = sym::unflatten(w_.startTasks(rows * blocks()), sym::Exprs{blocks(), rows});
    const sym::Expr block = w_.let("block", digits[0], blocks());
    row_ = w_.let("row", digits[1], rows);
    w_.startThreads(kStreamingThreads);
    const size_t longest = std::ranges::max(runs_, {}, &Dependants::size).size();
    sums_ = w_.reserveScratch(DType::F32, static_cast<int64_t>(longest) * across_ * pitch());
    int64_t first = 0;
    for (const Dependants run : runs_) {
      const int64_t count = blocksOf(run);
      w_.branch(w_.allNonNegative({block - first, first + count - 1 - block}),
                [&] { writeRun(run, w_.let("own", block - first, count) * across_); });
      first += count;
    }
    launch();
  }

 private:
  static int64_t columnsOf(Dependants run) { return countOf(run.front().right.lines).offset(); }
  int64_t blocksOf(Dependants run) const { return divideUp(columnsOf(run), across_); }
  int64_t blocks() const {
    int64_t count = 0;
    for (const Dependants run : runs_) count += blocksOf(run);
    return count;
  }
  int64_t slices() const { return kStreamingThreads / across_; }
  /// The padding keeps neighbouring columns in different banks.
  int64_t pitch() const { return slices() + loop::kWarpThreads / across_; }
  int64_t pieces() const { return divideUp(depth_, quads_ * kQuadTerms); }

  Emitter scopeOf(const Product& product, const sym::Expr& column) {
    return Emitter(w_).at(product.left.lines, row_).at(product.right.lines, column);
  }

  void writeRun(Dependants run, const sym::Expr& firstColumn) {
    const sym::Expr across = sym::mod(w_.thread(), across_);
    const sym::Expr slice = sym::floorDiv(w_.thread(), across_);
    const sym::Expr column = clamp(w_, firstColumn + across, columnsOf(run)).position;
    const int64_t steps = divideUp(pieces(), slices());
    const int64_t rounds = divideUp(steps, std::max<int64_t>(kPiecesInFlight / std::ssize(run), 1));
    const int64_t stepsPerRound = divideUp(steps, rounds);

    std::vector<std::vector<Point>> points(run.size());
    const auto fetch = [&](const sym::Expr& round) {
      for (int64_t step = 0; step < stepsPerRound; ++step) {
        const Clamped piece = clamp(w_, (round * stepsPerRound + step) * slices() + slice, pieces());
        for (size_t i = 0; i < run.size(); ++i) addPiece(run[i], column, piece, points[i]);
      }
      for (size_t i = 0; i < run.size(); ++i) preload(points[i], run[i].right.formula, /*constants=*/true);
    };
    if (rounds == 1) fetch(0);
    w_.awaitEarlier();
    std::vector<Value> sums;
    for (size_t i = 0; i < run.size(); ++i)
      sums.push_back(w_.variable(w_.constant({DType::F32, kQuadTerms}, 0)));
    w_.repeat("round", rounds, [&](const sym::Expr& round) {
      if (rounds > 1) fetch(round);
      for (size_t i = 0; i < run.size(); ++i) multiply(run[i], points[i], sums[i]);
    });
    for (int64_t i = 0; i < std::ssize(run); ++i) {
      w_.store(sums_, (i * across_ + across) * pitch() + slice,
               w_.reduceLanes(ir::Arithmetic::Add, w_.read(sums[i])));
    }
    w_.barrier();
    writeEpilogues(run, firstColumn);
  }

  void addPiece(const Product& product, const sym::Expr& column, const Clamped& piece,
                std::vector<Point>& points) {
    const Emitter scope = scopeOf(product, column);
    for (int64_t quad = 0; quad < quads_; ++quad) {
      const sym::Expr start = (piece.position * quads_ + quad) * kQuadTerms;
      points.push_back({scope.along(product.depth, start, kQuadTerms, {}), piece.valid});
    }
  }

  void multiply(const Product& product, std::span<Point> points, Value total) {
    const ir::Scalar& data = product.left.factor.whole;
    for (int64_t first = 0; first < std::ssize(points); first += quads_) {
      Value sum = w_.read(total);
      for (Point& point : points.subspan(first, quads_))
        sum = w_.mulAdd(point.emitter.emit(data), point.emitter.emit(product.right.formula), sum);
      const Value valid = points[first].valid;
      w_.write(total, valid ? w_.select(valid, sum, w_.read(total)) : sum);
    }
  }

  void writeEpilogues(Dependants run, const sym::Expr& firstColumn) {
    const sym::Expr across = sym::floorDiv(w_.thread(), slices());
    const sym::Expr slice = sym::mod(w_.thread(), slices());
    std::vector<Value> totals;
    for (int64_t i = 0; i < std::ssize(run); ++i) {
      const Value part = w_.load(sums_, (i * across_ + across) * pitch() + slice);
      totals.push_back(w_.warpReduce(ir::Arithmetic::Add, part, slices()));
    }
    const Clamped column = clamp(w_, firstColumn + across, columnsOf(run));
    w_.branch(w_.both(w_.allNonNegative({-slice}), column.valid), [&] {
      for (size_t i = 0; i < run.size(); ++i) {
        Point point{scopeOf(run[i], column.position)};
        point.emitter.assume(run[i].reduction, totals[i]);
        finish(w_, run[i].group, {&point, 1});
      }
    });
  }

  void launch() {
    std::vector<std::string> parts;
    std::vector<std::string> origins;
    sym::Expr flops;
    for (const Product& product : products_) {
      parts.push_back(product.describeSizes());
      origins.insert(origins.end(), product.group.origins.begin(), product.group.origins.end());
      flops += flopsOf(product.group);
    }
    w_.launch(fmt::format("streaming {} in blocks of {}", fmt::join(parts, " beside "), across_),
              std::move(origins), flops);
  }

  KernelWriter w_;
  std::span<const Product> products_;
  std::vector<Dependants> runs_;
  int64_t depth_;
  /// The columns of a block, and the quads of a piece.
  int64_t across_ = ops::PackedLayout::kPanelColumns;
  int64_t quads_ = kPieceQuads;
  sym::Expr row_;
  Value sums_;
};

}  // namespace

void scheduleBundle(Plan& plan, const Bundle& bundle) {
  if (countOf(bundle.front().rowAxes()) == 0) return;
  std::vector<Product> products;
  for (const PackedProduct& packed : bundle) products.push_back(Product::of(plan, packed));
  scheduleByRows(
      plan, products.front(), [&] { StreamWriter(plan, bundle, products).write(); },
      [&](bool /*isOnly*/) {
        for (const Product& product : products) launchTiles(plan, product, nullptr);
      });
}

}  // namespace kiln::schedule::gpu
