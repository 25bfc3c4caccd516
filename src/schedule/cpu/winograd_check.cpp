#include "schedule/cpu/winograd_check.h"

#include <cmath>

namespace kiln::schedule::cpu {
namespace {

/// Of the sum of a patch's magnitudes. The residue is some 2^-22 of that.
constexpr double kFaintShare = 0x1p-10;

}  // namespace

PatchCheck::PatchCheck(loop::Builder& builder, int lanes)
    : b_(builder),
      sum_(b_.variable(b_.constant({DType::F32, lanes}, 0))),
      hasFaintOutput_(b_.variable(b_.integer({DType::Bool}, 0))) {}

void PatchCheck::noteNonFinite(const Square& outputs) {
  b_.write(sum_, b_.add(b_.read(sum_), sumOf(outputs)));
}

void PatchCheck::noteFaint(const Square& outputs, const std::vector<loop::Value>& wanted) {
  Square sizes;
  for (const loop::Value& output : outputs) sizes.push_back(b_.apply(ir::Arithmetic::Abs, {output}));
  const loop::Value total = sumOf(sizes);
  const loop::Value least = b_.mul(total, b_.constant(total.type, kFaintShare));
  loop::Value found = b_.integer({DType::Bool}, 0);
  for (size_t i = 0; i < sizes.size(); ++i) {
    const loop::Value isFaint = b_.apply(ir::Arithmetic::Not, {b_.any(b_.less(least, sizes[i]))});
    found = b_.apply(ir::Arithmetic::Or, {found, b_.both(wanted[i], isFaint)});
  }
  // A patch of nothing but zeros is right as it is.
  b_.write(hasFaintOutput_, b_.both(found, b_.any(b_.less(b_.constant(total.type, 0), total))));
}

loop::Value PatchCheck::failed() {
  const loop::Value size = b_.apply(ir::Arithmetic::Abs, {b_.read(sum_)});
  const loop::Value isFinite = b_.less(size, b_.constant(size.type, INFINITY));
  return b_.apply(ir::Arithmetic::Or,
                  {b_.any(b_.apply(ir::Arithmetic::Not, {isFinite})), b_.read(hasFaintOutput_)});
}

loop::Value PatchCheck::sumOf(Square terms) {
  for (size_t i = 0; i + 1 < terms.size(); i += 2) terms.push_back(b_.add(terms[i], terms[i + 1]));
  return terms.back();
}

}  // namespace kiln::schedule::cpu
