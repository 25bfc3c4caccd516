// A row is encoded along its depth, and a piece of a panel across its columns.
//
//   lay the row's taps side by side       if it has several, or a border
//   for step in depth:                    one stretch
//     for vector in stretch:              sum the squares, if the unit has scales
//     store the scale
//     for vector in stretch:
//       for part:                         round what the parts before left over
//
//   for step in piece:
//     for term in stretch:                sum the squares, with a column in each lane
//     store a row of scales
//     for word in stretch:
//       for part:                         round two rows of floats, and join them in one of words

#include "schedule/cpu/encoding.h"

#include "schedule/estimate.h"
#include "sym/bounds.h"

namespace kiln::schedule::cpu {
namespace {

using loop::Arithmetic;
using loop::Value;

constexpr int64_t kExponentUnit = 1 << 23;
/// NaN as a float32, and as each of two bfloat16.
constexpr int64_t kNanWord = 0x7fc07fc0;
/// Vectors whose squares are summed side by side.
constexpr int kSquareStrands = 4;

/// Watches for floats that are all under 2^-63, and not all zero. Their squares or products would vanish.
class TinyCheck {
 public:
  TinyCheck(loop::Builder& builder, int lanes)
      : b_(builder), seen_(b_.variable(b_.integer({DType::I32, lanes}, 0))) {}

  Value note(Value floats) {
    b_.write(seen_, b_.apply(Arithmetic::Or, {b_.read(seen_), b_.bitcast(DType::I32, floats)}));
    return floats;
  }

  void ifTiny(const loop::Builder::Body& then) {
    b_.rarely(b_.apply(Arithmetic::Not, {hasAny(0x60000000)}), [&] { b_.branch(hasAny(INT32_MAX), then); });
  }

 private:
  Value hasAny(int64_t bits) {
    const Value masked = b_.apply(Arithmetic::And, {b_.read(seen_), b_.integer({DType::I32}, bits)});
    return b_.any(b_.less(b_.integer({DType::I32}, 0), masked));
  }

  loop::Builder& b_;
  Value seen_;
};

struct Scale {
  /// The least power of two that is safely above the norm, or NaN if the squares' sum is not finite.
  Value scale;
  /// 2^15 over that.
  Value factor;
};

Scale scaleFor(loop::Builder& b, Value squares) {
  const auto integer = [&](int64_t value) { return b.integer({DType::I32}, value); };
  // The margin is for what rounding adds to the norm.
  const Value bound = b.mul(squares, b.constant({DType::F32}, 1.002));
  // Halving the exponent takes the square root, and adding 1 to it first rounds that up.
  const Value halved = b.apply(Arithmetic::ShiftRight,
                               {b.add(b.bitcast(DType::I32, bound), integer(kExponentUnit)), integer(24)});
  const Value bits = b.apply(Arithmetic::ShiftLeft, {b.add(halved, integer(64)), integer(23)});
  // bound - bound is 0, or NaN if the bound is not finite.
  return {b.add(b.bitcast(DType::F32, bits), b.sub(bound, bound)),
          b.bitcast(DType::F32, b.sub(integer((2 * 127 + 15) * kExponentUnit), bits))};
}

std::vector<Value> roundInParts(loop::Builder& b, const EncodedLayout& layout, Value floats,
                                const Scale& scale) {
  const Encoding& encoding = *layout.unit().encoding;
  std::vector<Value> parts{encoding.round(b, floats, scale.factor)};
  while (std::ssize(parts) < encoding.parts) {
    floats = b.sub(floats, b.cast(DType::F32, parts.back()));
    parts.push_back(encoding.round(b, floats, scale.factor));
  }
  return parts;
}

Value joinTerms(loop::Builder& b, Value low, Value high) {
  const auto widened = [&](Value terms) { return b.cast(DType::I32, b.bitcast(DType::U16, terms)); };
  const Value upper = b.apply(Arithmetic::ShiftLeft, {widened(high), b.integer({DType::I32}, 16)});
  return b.apply(Arithmetic::Or, {widened(low), upper});
}

void clearWords(loop::Builder& b, Value words, int64_t count, int lanes) {
  b.repeat("vector", count / lanes,
           [&](const sym::Expr& v) { b.store(words, v * lanes, b.integer({DType::I32, lanes}, 0)); });
}

/// A size for scratch memory, which is reserved before the launch.
sym::Expr largest(const sym::Expr& extent) {
  return sym::involvesIndex(extent) ? sym::rangeOf(extent).highest : extent;
}

/// Lays the taps of a row `pitch` apart. It writes whole vectors, so each tap may run into the next.
void gatherTaps(KernelWriter& w, const Factor& left, const Depth& source, const Emitter& row, Value to,
                const sym::Expr& pitch) {
  const DType dtype = to.type.dtype;
  const int lanes = w.machine().lanes(dtype);
  w.repeat("tap", countOf(source.taps), [&](const sym::Expr& tap) {
    const Emitter point = row.at(source.taps, tap);
    const auto copy = [&](const std::function<Value(const sym::Expr&, Value)>& termsAt) {
      forEachVector(w, {source.run.extent, lanes}, 1, [&](const sym::Expr& start, Value mask) {
        w.store(to, tap * pitch + start, w.broadcast(termsAt(start, mask), lanes));
      });
    };
    const auto inside = [&](const sym::Expr& start, Value mask) {
      return w.cast(dtype, point.alongMerged(source.run, start, lanes, mask).emit(left.load));
    };
    const auto outside = [&](const sym::Expr&, Value) { return w.constant({dtype}, 0); };
    w.branch(w.allNonNegative(point.resolve(left.guards)), [&] { copy(inside); }, [&] { copy(outside); });
  });
}

}  // namespace

sym::Expr EncodedLayout::firstTermOf(const sym::Expr& step, int64_t part) const {
  const sym::Expr scaleLines = sym::ceilDiv(largest(depth_.steps()) * 2 * scaleRows(), termsPerLine());
  return scaleLines * termsPerLine() + (step * unit_.parts() + part) * depth_.stretch;
}

/// An odd number of cache lines, so that a tile's rows spread over the cache's sets.
sym::Expr EncodedLayout::rowPitch() const {
  const sym::Expr lines = sym::ceilDiv(firstTermOf(0), termsPerLine()) +
                          sym::max(sym::ceilDiv(largest(depth_.total()), termsPerLine()), 1) * unit_.parts();
  return (sym::floorDiv(lines, 2) * 2 + 1) * termsPerLine();
}

void encodeRow(KernelWriter& w, const EncodedLayout& layout, const Factor& left, const Depth& source,
               const Emitter& row, Value to) {
  if (!layout.unit().encoding) {
    const int64_t stretch = layout.depth().stretch;
    gatherTaps(w, left, source, row, to, sym::ceilDiv(source.run.extent, stretch) * stretch);
    return;
  }
  const int lanes = w.machine().lanes(DType::F32);
  const bool isPlain = countOf(source.taps) == 1 && left.guards.empty();
  const Value gathered = isPlain ? Value() : w.reserveScratch(DType::F32, largest(source.total()) + lanes);
  if (gathered) gatherTaps(w, left, source, row, gathered, source.run.extent);
  const auto floatsAt = [&](const sym::Expr& start, Value mask) {
    if (gathered) return w.load(gathered, start, lanes, mask);
    return row.at(source.taps, 0).alongMerged(source.run, start, lanes, mask).emit(left.whole);
  };
  encodeRow(w, layout, floatsAt, to);
}

void encodeRow(KernelWriter& w, const EncodedLayout& layout, const RowReader& floatsAt, Value to) {
  const Depth& depth = layout.depth();
  const int lanes = w.machine().lanes(DType::F32);
  if (layout.isPadded()) {
    const sym::Expr last = layout.firstTermOf(sym::max(depth.steps() - 1, 0));
    clearWords(w, w.bitcast(DType::I32, w.offset(to, last)), layout.panelRowsPerStep(), lanes);
  }
  TinyCheck check(w, lanes);
  w.repeat("step", depth.steps(), [&](const sym::Expr& step) {
    const sym::Expr first = depth.startOf(step);
    const VectorRange stretch{depth.lengthOf(step), lanes};
    Scale scale;
    if (layout.unit().isScaled()) {
      std::vector<Value> sums;
      for (int i = 0; i < kSquareStrands; ++i) sums.push_back(w.variable(w.constant({DType::F32, lanes}, 0)));
      size_t turn = 0;
      forEachVector(w, stretch, kSquareStrands, [&](const sym::Expr& start, Value mask) {
        const Value floats = floatsAt(first + start, mask);
        const Value sum = sums[turn++ % kSquareStrands];
        w.write(sum, w.mulAdd(floats, floats, w.read(sum)));
      });
      const Value total =
          w.add(w.add(w.read(sums[0]), w.read(sums[1])), w.add(w.read(sums[2]), w.read(sums[3])));
      scale = scaleFor(w, w.reduceLanes(Arithmetic::Add, total));
      // This undoes the 2^15 of both factors' terms.
      w.store(w.bitcast(DType::F32, to), step, w.mul(scale.scale, w.constant({DType::F32}, 0x1p-30)));
    }
    // Masked lanes load as zeros, which fill the last word.
    forEachVector(w, stretch, kSquareStrands, [&](const sym::Expr& start, Value mask) {
      const Value floats = check.note(floatsAt(first + start, mask));
      int64_t part = 0;
      for (const Value& terms : roundInParts(w, layout, floats, scale))
        w.store(to, layout.firstTermOf(step, part++) + start, terms);
    });
  });
  // A NaN in the first scale or term spoils all the row's sums, so that they are computed again.
  check.ifTiny([&] { w.store(w.bitcast(DType::I32, to), 0, w.integer({DType::I32}, kNanWord)); });
}

void encodePiece(KernelWriter& w, const EncodedLayout& layout, const sym::Expr& piece, TileShape shape,
                 Value floats, Value to) {
  const Depth& depth = layout.depth();
  TinyCheck check(w, shape.lanes);
  forEachStep(w, depth, piece, [&](const sym::Expr& step) {
    const sym::Expr inPiece = step - piece * depth.stepsPerPiece;
    const sym::Expr length = depth.lengthOf(step);
    const auto floatsAt = [&](const sym::Expr& k, int64_t v) {
      return w.load(floats, (inPiece * depth.stretch + k) * shape.width() + v * shape.lanes, shape.lanes);
    };
    const auto store = [&](const sym::Expr& row, int64_t v, Value words) {
      w.store(to, (layout.rowInPiece(step, piece) + row) * shape.width() + v * shape.lanes, words);
    };
    if (layout.isPadded()) {
      w.branch(w.allNonNegative({depth.stretch - 1 - length}), [&] {
        clearWords(w, w.offset(to, layout.rowInPiece(step, piece) * shape.width()),
                   layout.panelRowsPerStep() * shape.width(), shape.lanes);
      });
    }
    std::vector<Scale> scales(shape.vectors);
    if (layout.unit().isScaled()) {
      std::vector<Value> sums;
      for (int64_t v = 0; v < shape.vectors; ++v)
        sums.push_back(w.variable(w.constant({DType::F32, shape.lanes}, 0)));
      w.repeat("depth", length, [&](const sym::Expr& k) {
        for (int64_t v = 0; v < shape.vectors; ++v)
          w.write(sums[v], w.mulAdd(floatsAt(k, v), floatsAt(k, v), w.read(sums[v])));
      });
      for (int64_t v = 0; v < shape.vectors; ++v) {
        scales[v] = scaleFor(w, w.read(sums[v]));
        store(0, v, w.bitcast(DType::I32, scales[v].scale));
      }
    }
    w.repeat("word", sym::ceilDiv(length, 2), [&](const sym::Expr& word) {
      for (int64_t v = 0; v < shape.vectors; ++v) {
        // An odd last term is repeated, and meets a zero.
        const auto partsAt = [&](const sym::Expr& k) {
          return roundInParts(w, layout, check.note(floatsAt(sym::min(k, length - 1), v)), scales[v]);
        };
        const std::vector<Value> low = partsAt(2 * word);
        const std::vector<Value> high = partsAt(2 * word + 1);
        for (int64_t part = 0; part < std::ssize(low); ++part)
          store(layout.scaleRows() + part * layout.rowsPerPart() + word, v,
                joinTerms(w, low[part], high[part]));
      }
    });
  });
  check.ifTiny([&] {
    for (int64_t v = 0; v < shape.vectors; ++v)
      w.store(to, v * shape.lanes, w.integer({DType::I32, shape.lanes}, kNanWord));
  });
}

}  // namespace kiln::schedule::cpu
