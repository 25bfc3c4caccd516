// A block takes a row's sorted items a chunk at a time, with a candidate for each thread.
//
//   for chunk, while its first item qualifies and the result has room:
//     for stretch of the kept items:                 through shared memory
//       each thread tests its candidate against them
//     for candidate in the chunk, in order:
//       if nothing has hidden it, it is kept, and the later threads test theirs against it
//
// A barrier orders only shared memory, so a kept item is read back by the thread that stored it.

#include <algorithm>

#include "schedule/estimate.h"
#include "schedule/gpu/routines/routines.h"

namespace kiln::schedule::gpu {
namespace {

using ir::Arithmetic;
using loop::Value;

enum Standing : uint8_t { kHidden, kOpen, kPastTheEnd };

class SieveWriter {
 public:
  SieveWriter(KernelWriter& writer, const ops::Sieve& sieve, ir::Value sorted, ir::Value result,
              int64_t threads)
      : w_(writer),
        sieve_(sieve),
        ranking_(sieve.ranking),
        total_(sym::extentOf(ranking_.item)),
        limit_(sym::extentOf(ranking_.rank)),
        sorted_(std::move(sorted)),
        result_(std::move(result)),
        threads_(threads),
        row_(pointAt(w_, ranking_.rows, w_.startTasks(countOf(ranking_.rows)))),
        thread_(w_.startThreads(threads)),
        features_(w_, sieve.features, threads),
        items_(w_.reserveScratch(DType::I64, threads)),
        standings_(w_.reserveScratch(DType::I32, threads)),
        keptCount_(w_.variable(w_.index(0))) {}

  void write() {
    w_.awaitEarlier();
    w_.repeatUntilBreak("chunk", sym::ceilDiv(total_, threads_), [&](const sym::Expr& chunk) {
      const Value goesOn = at(itemAt(sorted_, chunk * threads_)).emit(sieve_.qualifies);
      w_.breakIf(w_.apply(Arithmetic::Or, {w_.apply(Arithmetic::Not, {goesOn}), isFull()}));
      const Clamped rank = clamp(w_, chunk * threads_ + thread_, total_);
      const Value item = itemAt(sorted_, rank.position);
      Emitter candidate = at(item);
      const LoopValues own = emitAll(candidate, sieve_.features);
      const Value standing = w_.variable(w_.select(w_.both(rank.valid, candidate.emit(sieve_.qualifies)),
                                                   constant(kOpen), constant(kPastTheEnd)));
      testAgainstKept(own, standing);
      features_.store(thread_, own);
      w_.store(items_, thread_, item);
      w_.store(standings_, thread_, w_.read(standing));
      w_.barrier();
      settleChunk(own);
      w_.barrier();
    });
  }

 private:
  Value constant(Standing standing) { return w_.integer({DType::I32}, standing); }
  Value is(Value value, Standing standing) {
    return w_.apply(Arithmetic::Equal, {value, constant(standing)});
  }
  Value isFull() { return w_.apply(Arithmetic::Equal, {w_.read(keptCount_), w_.index(limit_)}); }

  Value itemAt(const ir::Value& list, const sym::Expr& rank) {
    return row_.at(ranking_.rank, rank).emit(ir::load(list, ranking_.place));
  }

  Emitter at(Value item) { return row_.at(ranking_.item, w_.let("item", item, total_)); }

  Value hides(const sym::Expr& slot, const LoopValues& own) {
    Emitter point = row_;
    const ops::Scalars kept = standIns(point, features_.load(slot));
    return point.emit(sieve_.hides(kept, standIns(point, own)));
  }

  void testAgainstKept(const LoopValues& own, Value standing) {
    const sym::Expr kept = w_.let("kept", w_.read(keptCount_), limit_ + 1);
    w_.repeat("stretch", sym::ceilDiv(kept, threads_), [&](const sym::Expr& stretch) {
      const sym::Expr left = kept - stretch * threads_;
      w_.branch(w_.allNonNegative({left - 1 - thread_}), [&] {
        Emitter point = at(itemAt(result_, stretch * threads_ + thread_));
        features_.store(thread_, emitAll(point, sieve_.features));
      });
      w_.barrier();
      w_.branch(is(w_.read(standing), kOpen), [&] {
        w_.repeat("slot", sym::min(left, threads_), [&](const sym::Expr& slot) {
          w_.write(standing, w_.select(hides(slot, own), constant(kHidden), w_.read(standing)));
        });
      });
      w_.barrier();
    });
  }

  void settleChunk(const LoopValues& own) {
    w_.repeatUntilBreak("slot", threads_, [&](const sym::Expr& slot) {
      const Value standing = w_.load(standings_, slot);
      w_.breakIf(w_.apply(Arithmetic::Or, {is(standing, kPastTheEnd), isFull()}));
      w_.branch(is(standing, kOpen), [&] {
        const sym::Expr rank = w_.let("rank", w_.read(keptCount_), limit_);
        w_.branch(w_.apply(Arithmetic::Equal, {w_.index(sym::mod(rank, threads_)), w_.index(thread_)}), [&] {
          row_.at(ranking_.rank, rank).store(result_, ranking_.place, w_.load(items_, slot));
        });
        w_.write(keptCount_, w_.index(rank + 1));
        const Value isLater = w_.less(w_.index(slot), w_.index(thread_));
        w_.branch(w_.both(isLater, is(w_.load(standings_, thread_), kOpen)), [&] {
          w_.branch(hides(slot, own), [&] { w_.store(standings_, thread_, constant(kHidden)); });
        });
      });
      w_.barrier();
    });
  }

  KernelWriter& w_;
  const ops::Sieve& sieve_;
  const ops::Ranking& ranking_;
  sym::Expr total_;
  sym::Expr limit_;
  ir::Value sorted_;
  ir::Value result_;
  int64_t threads_;
  Emitter row_;
  sym::Expr thread_;
  SharedTuples features_;
  Value items_;
  Value standings_;
  Value keptCount_;
};

}  // namespace

void launchSieve(Plan& plan, const ir::Node& node, const ops::Sieve& sieve) {
  const sym::Expr& total = sym::extentOf(sieve.ranking.item);
  launchWhere(plan, sym::min(node.outputs[0]->type.elementCount(), total) - 1, [&] {
    ops::Ranking all = sieve.ranking;
    all.rank = sym::index("rank", total);
    all.place = sym::substitute(all.place, {{sieve.ranking.rank, all.rank}});
    const ir::Value sorted =
        plan.layouts.temporary({DType::I64, sym::extentsOf(all.place)}, rowMajorOrder(all.place.size()));
    launchSort(plan, node, all, sorted);

    const int64_t warps = divideUp(mostOf(total), loop::kWarpThreads);
    const int64_t threads = std::min<int64_t>(warps * loop::kWarpThreads, plan.machine.gpu->blockThreads);
    KernelWriter w(plan);
    SieveWriter(w, sieve, sorted, node.outputs[0], threads).write();
    launchFor(w, node, fmt::format("sieve in chunks of {}", threads));
  });
}

}  // namespace kiln::schedule::gpu
