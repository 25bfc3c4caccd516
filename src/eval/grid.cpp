#include "eval/grid.h"

#include "support/error.h"

namespace kiln::eval {
namespace {

struct Digit {
  int64_t size;
  int64_t stride;
  int64_t position = 0;
};

/// The axes from the innermost out, where neighbours that step as one are merged to make long runs.
std::vector<Digit> mergedDigits(const Integers& shape, const Integers& strides) {
  std::vector<Digit> digits;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (!digits.empty() && wrappingMultiply(digits.back().size, digits.back().stride) == strides[axis]) {
      digits.back().size *= shape[axis];
    } else {
      digits.push_back({shape[axis], strides[axis]});
    }
  }
  return digits;
}

}  // namespace

int64_t Grid::size() const {
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent <= 0; })) return 0;
  int64_t points = 1;
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(points, extent, &points))
      throw InputError("there are too many elements to count");
  }
  return points;
}

std::optional<size_t> Grid::find(const sym::Atom* atom) const {
  const auto found = std::ranges::find(axes, atom, &sym::Expr::asAtom);
  if (atom == nullptr || found == axes.end()) return std::nullopt;
  return found - axes.begin();
}

Integers Grid::affine(int64_t base, const Integers& strides, int64_t first, int64_t count) const {
  Integers values(count, base);
  if (std::ranges::count(strides, 0) == std::ssize(strides)) return values;
  std::vector<Digit> digits = mergedDigits(shape, strides);
  if (digits.empty()) return values;
  for (Digit& digit : digits) {
    digit.position = first % digit.size;
    first /= digit.size;
    base = wrappingAdd(base, wrappingMultiply(digit.position, digit.stride));
  }
  for (int64_t lane = 0; lane < count;) {
    const int64_t stride = digits.front().stride;
    const int64_t run = std::min(count - lane, digits.front().size - digits.front().position);
    for (const int64_t end = lane + run; lane < end; base = wrappingAdd(base, stride)) values[lane++] = base;
    digits.front().position += run;
    for (size_t k = 0; k + 1 < digits.size() && digits[k].position == digits[k].size; ++k) {
      digits[k].position = 0;
      ++digits[k + 1].position;
      base = wrappingAdd(
          base, wrappingAdd(digits[k + 1].stride, wrappingMultiply(-digits[k].size, digits[k].stride)));
    }
  }
  return values;
}

}  // namespace kiln::eval
