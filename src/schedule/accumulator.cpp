#include "schedule/accumulator.h"

#include <cmath>

#include "schedule/emitter.h"
#include "sym/bounds.h"

namespace kiln::schedule {
namespace {

constexpr int64_t kBlockTerms = 64;

}  // namespace

Accumulator::Accumulator(KernelWriter& writer, const ir::Scalar& reduction, int lanes)
    : w_(writer),
      node_(reduction),
      identity_(w_.broadcast(Emitter(w_).emit(identityOf(reduction->op, reduction.dtype())), lanes)),
      total_(w_.variable(identity_)) {}

void Accumulator::add(loop::Value term, loop::Value mask) {
  w_.write(total_, w_.apply(node_->op, {w_.read(total_), mask ? w_.select(mask, term, identity_) : term}));
}

void Accumulator::addEach(const sym::Expr& count, const Term& term) {
  const bool rounds = node_->op == ir::Arithmetic::Add && isFloat(node_.dtype());
  if (!rounds || sym::provesAtMost(count, 2 * kBlockTerms)) {
    w_.repeat("term", count, [&](const sym::Expr& i) { add(term(i)); });
    return;
  }
  // Kahan's summation: what rounding added to the total is taken from the next block.
  const loop::Value excess = w_.variable(identity_);
  w_.repeat("block", sym::ceilDiv(count, kBlockTerms), [&](const sym::Expr& block) {
    Accumulator part(w_, node_, identity_.type.lanes);
    w_.repeat("term", block * kBlockTerms, sym::min(count, (block + 1) * kBlockTerms), count,
              [&](const sym::Expr& i) { part.add(term(i)); });
    const loop::Value before = total();
    const loop::Value addend = w_.sub(part.total(), w_.read(excess));
    add(addend);
    const loop::Value error = w_.sub(w_.sub(total(), before), addend);
    const loop::Value isFinite =
        w_.less(w_.apply(ir::Arithmetic::Abs, {error}), w_.constant(error.type, INFINITY));
    w_.write(excess, w_.select(isFinite, error, identity_));
  });
}

}  // namespace kiln::schedule
