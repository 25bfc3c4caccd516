#include "schedule/cpu/winograd.h"

#include <algorithm>
#include <array>

#include "schedule/cpu/emitter.h"
#include "schedule/cpu/knob.h"
#include "schedule/cpu/packing.h"
#include "schedule/cpu/winograd_transforms.h"
#include "schedule/estimate.h"

// A patch is an m by m block of outputs. For each of its (m + 2)² points, the patches are the rows of one
// matrix product over the input channels.

namespace kiln::schedule::cpu {
namespace {

using loop::Value;

constexpr int64_t kBytes = sizeof(float);
constexpr int64_t kLineElements = kCacheLineBytes / kBytes;
/// Patches in a block, if each block transforms its own input and if all input is transformed first.
constexpr int64_t kFusedBlockPatches = 28;
constexpr int64_t kSharedBlockPatches = 64;

/// A convolution over input[image, channel, y + tapY + top, x + tapX + left].
struct Geometry {
  ir::Value input;
  sym::Expr image;
  sym::Expr firstImage;
  std::array<sym::Expr, 2> output;
  std::array<sym::Expr, 2> corner;
  /// tapY, tapX, channel
  sym::Exprs depth;
  int64_t channels = 0;
  int64_t columns = 0;

  sym::Exprs patchGrid(int m) const {
    return {sym::extentOf(image), sym::ceilDiv(sym::extentOf(output[0]), m),
            sym::ceilDiv(sym::extentOf(output[1]), m)};
  }
};

std::optional<Geometry> matchGeometry(const Contraction& c, const Plan& plan) {
  const ir::Scalar& load = c.left.load;
  if (c.left.whole.dtype() != DType::F32 || !c.batch.empty() || c.rows.size() != 3 || c.depth.size() != 3 ||
      load->indices.size() != 4 || !guardsAreBounds(c.left) || plan.layouts[load->tensor].strides[1] != 1 ||
      !c.right.load->tensor->constant) {
    return std::nullopt;
  }
  Geometry geometry{.input = load->tensor, .image = c.rows[0], .output = {c.rows[1], c.rows[2]}};
  const auto isFixed = [&](const sym::Expr& offset) {
    const auto moves = [&](const sym::Expr& axis) { return dependsOn(offset, axis); };
    return std::ranges::none_of(c.rows, moves) && std::ranges::none_of(c.depth, moves);
  };
  for (size_t i = 0; i < 2; ++i) {
    const sym::Expr& index = load->indices[2 + i];
    const auto tap =
        std::ranges::find_if(c.depth, [&](const sym::Expr& axis) { return dependsOn(index, axis); });
    if (tap == c.depth.end() || sym::extentOf(*tap) != 3) return std::nullopt;
    geometry.corner[i] = index - geometry.output[i] - *tap;
    if (!isFixed(geometry.corner[i])) return std::nullopt;
    geometry.depth.push_back(*tap);
  }
  const sym::Expr& channel = load->indices[1];
  geometry.firstImage = load->indices[0] - (sym::extentOf(geometry.image) == 1 ? 0 : geometry.image);
  if (!isFixed(geometry.firstImage) || std::ranges::count(c.depth, channel) == 0) return std::nullopt;
  geometry.depth.push_back(channel);
  geometry.channels = sym::extentOf(channel).constant().value_or(0);
  geometry.columns = sym::extentOf(c.column).constant().value_or(0);
  if (geometry.channels < plan.machine.lanes(DType::F32) || geometry.columns == 0) return std::nullopt;
  return geometry;
}

/// Each m, and 0 for a direct convolution, from the fewest cycles to the most. A weight takes as long to come
/// from memory as many uses of it do, so larger transformed weights do not pay on small maps.
std::vector<int> rankPatchSides(const Geometry& g, const Machine& machine) {
  const double lanes = machine.lanes(DType::F32);
  const auto channels = static_cast<double>(g.channels);
  const auto columns = static_cast<double>(g.columns);
  // Whatever serves one image serves more.
  const auto images = static_cast<double>(sym::extentOf(g.image).constant().value_or(1));
  const auto countAt = [&](int m) {
    return images * static_cast<double>(typical(g.patchGrid(m)[1] * g.patchGrid(m)[2]));
  };
  const double weightCycles = knob("K_WCOST", 100 * kBytes / machine.memoryBytesPerCycle) / 100.0;
  const auto productCycles = [&](double points, double uses) {
    return points * channels * columns * std::max(uses / (2 * lanes), weightCycles);
  };
  std::multimap<double, int> ranked{{productCycles(9, countAt(1)), 0}};
  for (const int m : {2, 4}) {
    const double points = (m + 2) * (m + 2);
    ranked.emplace(productCycles(points, countAt(m)) + countAt(m) * points * 4 * (channels + columns) / lanes,
                   m);
  }
  std::vector<int> sides;
  for (const auto& entry : ranked) sides.push_back(entry.second);
  return sides;
}

/// Fusing keeps the transformed input in cache, but then every block reads all the weights.
bool fusesInput(const Geometry& g, int m, const Machine& machine) {
  const sym::Exprs grid = g.patchGrid(m);
  const int64_t weightBytes = int64_t{m + 2} * (m + 2) * g.channels * g.columns * kBytes;
  const int64_t patches = typical(grid[1] * grid[2]) * grid[0].constant().value_or(1);
  return patches >= knob("K_WFP", 3 * kFusedBlockPatches) &&
         weightBytes <= knob("K_WFW", 4) * machine.level2Bytes;
}

class WinogradConvolution {
 public:
  WinogradConvolution(Plan& plan, const Group& group, const Contraction& contraction,
                      const Geometry& geometry, int m, bool fused)
      : plan_(plan),
        group_(group),
        c_(contraction),
        g_(geometry),
        m_(m),
        points_(int64_t{m + 2} * (m + 2)),
        grid_(g_.patchGrid(m)),
        patches_(sym::product(grid_)),
        shape_(rankTiles(plan.machine, DType::F32, patches_, g_.columns, true).front()),
        pitch_(roundUp(g_.channels, kLineElements) | kLineElements),
        fused_(fused),
        tiling_(patches_, shape_,
                fused_ ? knob("K_WFB", kFusedBlockPatches) : knob("K_WSB", kSharedBlockPatches),
                fused_ ? 1 : divideUp(4, divideUp(g_.columns, shape_.width()))) {}

  std::optional<std::string> write(KernelWriter& writer) {
    auto packed = packRight(c_, g_.depth, shape_);
    if (!packed) return std::nullopt;
    weights_ = ir::makeValue({DType::F32, {points_ * g_.channels * roundUp(g_.columns, shape_.lanes)}});
    writeWeightTransform(std::move(*packed));
    if (!fused_) writeInputTransform();
    writeProducts(writer);
    return fmt::format("winograd F({},3){} {} tile {}x{}", m_, fused_ ? " fused" : "",
                       sym::toString(sym::Exprs{patches_, g_.columns, g_.channels}), shape_.rows,
                       shape_.width());
  }

 private:
  /// Planes are an odd number of cache lines apart, so that a patch's points spread over the cache's sets.
  static sym::Expr planeOf(const sym::Expr& rows, int64_t pitch) {
    return sym::ceilDiv(rows * pitch, 2 * kLineElements) * 2 * kLineElements + kLineElements;
  }

  Value pointerTo(KernelWriter& w, const ir::Value& flat) const {
    return w.addressOf(flat, sym::Exprs{0}).pointer;
  }

  void writeWeightTransform(Weights packed) {
    KernelWriter w(plan_);
    const Value from = w.addWeights(std::move(packed));
    const Value to = pointerTo(w, weights_);
    const sym::Expr panel = w.startTasks(divideUp(g_.columns, shape_.width()));
    const sym::Expr start = panel * g_.channels * shape_.width();
    const sym::Expr width =
        sym::min(shape_.width(), roundUp(g_.columns, shape_.lanes) - panel * shape_.width());
    const sym::Expr plane = w.let("plane", width * g_.channels, shape_.width() * g_.channels + 1);
    const int lanes = std::max(shape_.lanes / 2, 1);
    w.repeat("vector", sym::floorDiv(plane, lanes), [&](const sym::Expr& vector) {
      Square taps;
      for (int64_t i = 0; i < 9; ++i)
        taps.push_back(w.load(from, start * 9 + plane * i + vector * lanes, lanes));
      const Square result = transformWeights(w, m_, taps);
      for (int64_t i = 0; i < points_; ++i)
        w.store(to, start * points_ + plane * i + vector * lanes, result[i]);
    });
    w.launch(fmt::format("winograd F({},3) weights", m_), group_.origins, 0).atLoad = true;
  }

  /// The image, and the top left output, of a patch.
  sym::Exprs cornerOf(KernelWriter& w, const sym::Expr& patch) const {
    const sym::Exprs place = sym::unflatten(patch, grid_);
    return {w.let("image", place[0], grid_[0]), w.let("y", place[1], grid_[1]) * m_,
            w.let("x", place[2], grid_[2]) * m_};
  }

  void transformPatch(KernelWriter& w, const sym::Expr& patch, Value zeros, Value to,
                      const sym::Expr& plane) const {
    const sym::Exprs corner = cornerOf(w, patch);
    const ir::Shape& size = g_.input->type.shape;
    std::vector<Value> pixels;
    for (int64_t i = 0; i < points_; ++i) {
      const sym::Expr y = corner[1] + g_.corner[0] + i / (m_ + 2);
      const sym::Expr x = corner[2] + g_.corner[1] + i % (m_ + 2);
      const auto [base, offset] = w.addressOf(g_.input, sym::Exprs{g_.firstImage + corner[0], 0, y, x});
      const Value inside =
          w.both(w.allNonNegative({y, size[2] - 1 - y}), w.allNonNegative({x, size[3] - 1 - x}));
      pixels.push_back(inside ? w.select(inside, w.offset(base, offset), zeros) : w.offset(base, offset));
    }
    const int lanes = plan_.machine.lanes(DType::F32);
    w.repeat("vector", divideUp(g_.channels, lanes), [&](const sym::Expr& vector) {
      const Value mask = w.firstLanes(lanes, g_.channels - vector * lanes);
      Square input;
      for (const Value& pixel : pixels) input.push_back(w.load(pixel, vector * lanes, lanes, mask));
      const Square result = transformInput(w, m_, input);
      for (int64_t i = 0; i < points_; ++i) w.store(to, plane * i + vector * lanes, result[i]);
    });
  }

  /// The transformed input is [block][point][patch][channel], so that a block's tiles read one stream.
  sym::Expr inputPlane() const { return planeOf(tiling_.blockRows(), pitch_); }

  void writeInputTransform() {
    transformed_ = ir::makeValue({DType::F32, {tiling_.blocks() * points_ * inputPlane()}});
    KernelWriter w(plan_);
    const Value zeros = addZeros(w, DType::F32, g_.channels);
    const int64_t capacity = tiling_.blockRows();
    forEachUnit(w, tiling_.blocks() * capacity, points_ * g_.channels, [&](const sym::Expr& unit) {
      const sym::Expr block = w.let("block", sym::floorDiv(unit, capacity), tiling_.blocks());
      const sym::Expr row = sym::mod(unit, capacity);
      const sym::Expr patch = tiling_.firstRow(block) + row;
      w.branch(w.allNonNegative({tiling_.firstRow(block + 1) - 1 - patch}), [&] {
        const Value to = w.offset(pointerTo(w, transformed_), block * points_ * inputPlane() + row * pitch_);
        transformPatch(w, w.let("patch", patch, patches_), zeros, to, inputPlane());
      });
    });
    w.launch(fmt::format("winograd F({},3) input {}x{}", m_, patches_, g_.channels), group_.origins, 0);
  }

  void writeProducts(KernelWriter& w) {
    const int64_t panels = divideUp(g_.columns, shape_.width());
    forEachUnit(w, tiling_.blocks() * (fused_ ? 1 : panels), INT32_MAX,
                [&](const sym::Expr& task) { writeTask(w, task, panels); });
  }

  void writeTask(KernelWriter& w, const sym::Expr& task, int64_t panels) {
    block_ = w.let("block", fused_ ? task : sym::floorDiv(task, panels), tiling_.blocks());
    first_ = w.let("first", tiling_.firstRow(block_), patches_);
    end_ = w.let("end", tiling_.firstRow(block_ + 1), patches_ + 1);
    products_ = w.reserveScratch(DType::F32, points_ * productPlane());
    const Value input = fused_ ? w.reserveScratch(DType::F32, points_ * inputPlane())
                               : w.offset(pointerTo(w, transformed_), block_ * points_ * inputPlane());
    const auto writePanel = [&](const sym::Expr& which) {
      withPanelShape(w, which, g_.columns, shape_, [&](const sym::Expr& panel, TileShape shape) {
        multiply(w, input, panel, shape);
        finishPatches(w, panel, shape);
      });
    };
    if (fused_) {
      const Value zeros = addZeros(w, DType::F32, g_.channels);
      w.repeat("patch", first_, end_, patches_, [&](const sym::Expr& patch) {
        transformPatch(w, patch, zeros, w.offset(input, (patch - first_) * pitch_), inputPlane());
      });
      w.repeat("panel", panels, writePanel);
    } else {
      writePanel(w.let("panel", sym::mod(task, panels), panels));
    }
  }

  sym::Expr productPlane() const { return planeOf(tiling_.rowCapacity(), shape_.width()); }

  void multiply(KernelWriter& w, Value input, const sym::Expr& panel, TileShape shape) const {
    const int64_t planeWeights = g_.channels * shape.width();
    const int64_t perStep = divideUp(shape.width(), tiling_.tilesPerBlock());
    w.repeat("point", points_, [&](const sym::Expr& point) {
      const Value weights = w.offset(pointerTo(w, weights_),
                                     panel * points_ * g_.channels * shape_.width() + point * planeWeights);
      tiling_.forEachTile(w, block_, [&](const RowTiling::Place& place) {
        std::vector<Value> rows;
        for (int64_t i = 0; i < place.height; ++i) {
          rows.push_back(w.offset(input, point * inputPlane() + (tiling_.row(place, i) - first_) * pitch_));
        }
        Tile tile(w, DType::F32, {place.height, shape.vectors, shape.lanes});
        tile.accumulate(rows, 1, weights, g_.channels,
                        {w.offset(weights, planeWeights + place.tile * g_.channels * perStep), perStep});
        tile.store(w.offset(products_, point * productPlane() + (place.start - first_) * shape.width()));
      });
    });
  }

  void finishPatches(KernelWriter& w, const sym::Expr& panel, TileShape shape) const {
    const ir::Scalar reduction = soleReduction(group_.body);
    w.repeat("patch", first_, end_, patches_, [&](const sym::Expr& patch) {
      const sym::Exprs corner = cornerOf(w, patch);
      w.repeat("vector", shape.vectors, [&](const sym::Expr& vector) {
        Square products;
        for (int64_t i = 0; i < points_; ++i) {
          const sym::Expr at = productPlane() * i + (patch - first_) * shape.width() + vector * shape.lanes;
          products.push_back(w.load(products_, at, shape.lanes));
        }
        const Square outputs = transformOutput(w, m_, products);
        const sym::Expr start = panel * shape_.width() + vector * shape.lanes;
        const Emitter columns =
            Emitter(w).along({c_.column}, start, shape.lanes, w.firstLanes(shape.lanes, g_.columns - start));
        for (int64_t i = 0; i < std::ssize(outputs); ++i) {
          const sym::Expr y = corner[1] + i / m_;
          const sym::Expr x = corner[2] + i % m_;
          w.branch(
              w.allNonNegative({sym::extentOf(g_.output[0]) - 1 - y, sym::extentOf(g_.output[1]) - 1 - x}),
              [&] {
                Emitter output = columns.at({{g_.image, corner[0]}, {g_.output[0], y}, {g_.output[1], x}});
                output.assume(reduction, outputs[i]);
                output.store(group_.result, group_.position, output.emit(group_.body));
              });
        }
      });
    });
  }

  Plan& plan_;
  const Group& group_;
  const Contraction& c_;
  const Geometry& g_;
  int m_;
  int64_t points_;
  sym::Exprs grid_;
  sym::Expr patches_;
  TileShape shape_;
  /// Between the patches of one point of the transformed input.
  int64_t pitch_;
  bool fused_;
  RowTiling tiling_;
  ir::Value weights_;
  ir::Value transformed_;

  /// Of the products kernel, while it is being written.
  sym::Expr block_;
  sym::Expr first_;
  sym::Expr end_;
  Value products_;
};

}  // namespace

Method methodOf(const Plan& plan, const Contraction& contraction) {
  const auto geometry = matchGeometry(contraction, plan);
  const int m = geometry ? rankPatchSides(*geometry, plan.machine).front() : 0;
  if (m == 0) return Method::Direct;
  return fusesInput(*geometry, m, plan.machine) ? Method::WinogradInBlocks : Method::WinogradInTwoLaunches;
}

std::optional<std::string> writeWinograd(KernelWriter& writer, const Group& group,
                                         const Contraction& contraction) {
  Plan& plan = writer.plan();
  const auto geometry = matchGeometry(contraction, plan);
  if (!geometry) return std::nullopt;
  // Inside a kernel that has tasks already there is no launching another.
  const auto mustFuse = writer.hasTasks();
  std::vector<std::pair<int, bool>> candidates;
  for (const int m : rankPatchSides(*geometry, plan.machine))
    candidates.emplace_back(m, mustFuse || fusesInput(*geometry, m, plan.machine));
  if (const auto [m, fused] = candidates.front(); m != 0 && !mustFuse) candidates.emplace_back(m, !fused);

  Decision decision{
      fmt::format("winograd {} from {}", sym::toString(sym::extentsOf(group.axes)), geometry->channels),
      {},
      group.origins};
  for (const auto& [m, fused] : candidates) {
    decision.candidates.push_back(m == 0 ? "direct" : fmt::format("F({},3){}", m, fused ? " fused" : ""));
  }
  const auto [m, fused] = candidates[plan.choices.pick(std::move(decision))];
  if (m == 0) return std::nullopt;
  return WinogradConvolution(plan, group, contraction, *geometry, m, fused).write(writer);
}

}  // namespace kiln::schedule::cpu
