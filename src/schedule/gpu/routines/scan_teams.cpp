// A team takes a row, or a piece of one, a chunk at a time.
//
//   carry = the totals of the earlier pieces         which a launch before has stored
//   for chunk in the piece:
//     stage its elements in shared memory            neighbouring threads read neighbouring addresses
//     each member sums up a few that follow one another
//     the members scan those sums                    doubling their reach at each step
//     each member stages the results of its few      from the carry and the members before it
//     write the results                              neighbouring threads side by side again

#include "schedule/gpu/routines/scan_teams.h"

#include <bit>

namespace kiln::schedule::gpu {
namespace {

class ScanWriter {
 public:
  ScanWriter(KernelWriter& writer, const ir::Node& node, const ops::Scan& scan, const Chunking& chunking,
             const Pieces& pieces, const sym::Expr& piecesTaken)
      : w_(writer),
        node_(node),
        scan_(scan),
        chunking_(chunking),
        team_(chunking.team),
        pieces_(pieces),
        staged_(writer, scan.element, team_.threads() * chunking.own),
        exchanged_(writer, scan.totals.identity, team_.size > 1 ? 2 * team_.threads() : 0),
        row_(writer) {
    const sym::Expr rows = countOf(scan.rows);
    const sym::Exprs counts{sym::ceilDiv(rows, team_.perBlock), asParameter("pieces", piecesTaken)};
    const sym::Exprs digits = sym::unflatten(w_.startTasks(sym::product(counts)), counts);
    const sym::Expr thread = w_.startThreads(team_.threads());
    member_ = team_.memberOf(thread);
    number_ = clamp(w_, digits[0] * team_.perBlock + team_.numberOf(thread), rows);
    row_ = pointAt(w_, scan.rows, number_.position);
    piece_ = w_.let("piece", digits[1], counts[1]);
    chunks_ = asParameter("chunks", pieces.chunks);
    identity_ = emitAll(row_, scan.totals.identity);
    w_.awaitEarlier();
  }

  /// Stores the total of each piece, which must be a whole one.
  void writeTotals() {
    const LoopValues carry = variables(identity_);
    w_.repeat("chunk", chunks_, [&](const sym::Expr& chunk) {
      stage((piece_ * chunks_ + chunk) * chunking_.length());
      assign(carry, join(read(carry), scanMembers(sumUpOwn()).all));
    });
    w_.branch(w_.both(number_.valid, w_.allNonNegative({-member_})), [&] {
      const LoopValues total = read(carry);
      for (size_t i = 0; i < total.size(); ++i)
        Emitter(w_).store(pieces_.totals[i], {number_.position, piece_}, total[i]);
    });
  }

  void writeResults() {
    const LoopValues carry = variables(identity_);
    if (!pieces_.totals.empty()) assign(carry, sumUpEarlierPieces());
    const sym::Expr left = sym::ceilDiv(sym::extentOf(scan_.step), chunking_.length()) - piece_ * chunks_;
    w_.repeat("chunk", sym::min(chunks_, left), [&](const sym::Expr& chunk) {
      const sym::Expr start = (piece_ * chunks_ + chunk) * chunking_.length();
      stage(start);
      if (team_.size == 1) {
        assign(carry, stageResults(read(carry)));
      } else {
        const Scanned members = scanMembers(sumUpOwn());
        stageResults(join(read(carry), members.before));
        assign(carry, join(read(carry), members.all));
        w_.barrier();
      }
      forEachStep(start, [&](Emitter& point, loop::Value valid, const sym::Expr& slot) {
        const ir::Scalar result = standIns(point, staged_.load(slot))[0];
        w_.branch(w_.both(number_.valid, valid),
                  [&] { emitStatements(w_, point, scan_.write(node_.outputs, result), node_.origin); });
      });
    });
  }

 private:
  struct Scanned {
    LoopValues before;
    LoopValues all;
  };

  sym::Expr asParameter(std::string name, const sym::Expr& size) {
    return size.isConstant() ? size : w_.addParameter(std::move(name), size, {1, mostOf(size)});
  }

  LoopValues variables(LoopValues values) {
    for (loop::Value& value : values) value = w_.variable(value);
    return values;
  }

  LoopValues read(LoopValues variables) {
    for (loop::Value& variable : variables) variable = w_.read(variable);
    return variables;
  }

  void assign(const LoopValues& variables, const LoopValues& values) {
    for (size_t i = 0; i < values.size(); ++i) w_.write(variables[i], values[i]);
  }

  LoopValues select(loop::Value condition, LoopValues then, const LoopValues& otherwise) {
    for (size_t i = 0; condition && i < then.size(); ++i)
      then[i] = w_.select(condition, then[i], otherwise[i]);
    return then;
  }

  LoopValues join(const LoopValues& earlier, const LoopValues& later) {
    Emitter point(w_);
    const ops::Scalars first = standIns(point, earlier);
    return emitAll(point, scan_.totals.join(first, standIns(point, later)));
  }

  /// Where the team keeps the one at `position` of `count`.
  sym::Expr slotOf(const sym::Expr& position, int64_t count) const {
    const sym::Expr number = team_.numberOf(w_.thread());
    return team_.across ? position * team_.perBlock + number : number * count + position;
  }

  /// Steps past the end of the row repeat its last one. They spoil only totals that nothing uses.
  void forEachStep(const sym::Expr& start,
                   const std::function<void(Emitter&, loop::Value, const sym::Expr&)>& body) {
    w_.repeatUnrolled("round", chunking_.own, [&](const sym::Expr& round) {
      const sym::Expr position = round * team_.size + member_;
      const Clamped step = clamp(w_, start + position, sym::extentOf(scan_.step));
      Emitter point = row_.at(scan_.step, step.position);
      body(point, step.valid, slotOf(position, chunking_.length()));
    });
  }

  void stage(const sym::Expr& start) {
    forEachStep(start, [&](Emitter& point, loop::Value, const sym::Expr& slot) {
      staged_.store(slot, emitAll(point, scan_.element));
    });
    if (team_.size > 1) w_.barrier();
  }

  /// Adds the member's elements to `initial`. `visit` gets each one's slot and its total.
  LoopValues foldOwn(const LoopValues& initial,
                     const std::function<void(const sym::Expr&, const LoopValues&)>& visit) {
    const LoopValues total = variables(initial);
    w_.repeatUnrolled("own", chunking_.own, [&](const sym::Expr& i) {
      const sym::Expr slot = slotOf(member_ * chunking_.own + i, chunking_.length());
      Emitter point(w_);
      const LoopValues before = read(total);
      const LoopValues after =
          join(before, emitAll(point, scan_.totals.of(standIns(point, staged_.load(slot)))));
      assign(total, after);
      if (visit) visit(slot, scan_.exclusive ? before : after);
    });
    return read(total);
  }

  LoopValues sumUpOwn() { return foldOwn(identity_, {}); }

  LoopValues stageResults(const LoopValues& before) {
    return foldOwn(before, [&](const sym::Expr& slot, const LoopValues& total) {
      Emitter point(w_);
      staged_.store(slot, {point.emit(scan_.totals.result(standIns(point, total)))});
    });
  }

  /// Each step reads one half of `exchanged_` and writes the other. A barrier must come before the next call.
  Scanned scanMembers(const LoopValues& own) {
    const auto slot = [&](const sym::Expr& step, const sym::Expr& member) {
      return sym::mod(step, 2) * team_.threads() + slotOf(member, team_.size);
    };
    const auto earlierBy = [&](const sym::Expr& step, const sym::Expr& distance) {
      const LoopValues earlier = exchanged_.load(slot(step, sym::max(member_ - distance, 0)));
      return select(w_.allNonNegative({member_ - distance}), earlier, identity_);
    };
    const int64_t steps = std::countr_zero(static_cast<uint64_t>(team_.size));
    const LoopValues reached = variables(own);
    exchanged_.store(slot(0, member_), own);
    w_.barrier();
    w_.repeat("step", steps, [&](const sym::Expr& step) {
      const loop::Value distance = w_.apply(ir::Arithmetic::ShiftLeft, {w_.index(1), w_.index(step)});
      assign(reached, join(earlierBy(step, w_.let("distance", distance, team_.size)), read(reached)));
      exchanged_.store(slot(step + 1, member_), read(reached));
      w_.barrier();
    });
    return {earlierBy(steps, 1), exchanged_.load(slot(steps, team_.size - 1))};
  }

  LoopValues sumUpEarlierPieces() {
    const sym::Expr share = sym::ceilDiv(piece_, team_.size);
    const LoopValues total = variables(identity_);
    w_.repeat("earlier", member_ * share, sym::min((member_ + 1) * share, piece_), pieces_.count,
              [&](const sym::Expr& piece) {
                LoopValues next;
                for (const ir::Value& part : pieces_.totals)
                  next.push_back(Emitter(w_).emit(ir::load(part, {number_.position, piece})));
                assign(total, join(read(total), next));
              });
    return scanMembers(read(total)).all;
  }

  KernelWriter& w_;
  const ir::Node& node_;
  const ops::Scan& scan_;
  Chunking chunking_;
  Team team_;
  const Pieces& pieces_;
  SharedTuples staged_;
  SharedTuples exchanged_;
  Emitter row_;
  Clamped number_;
  sym::Expr member_;
  sym::Expr piece_;
  sym::Expr chunks_;
  LoopValues identity_;
};

}  // namespace

void launchTeams(Plan& plan, const ir::Node& node, const ops::Scan& scan, const Chunking& chunking,
                 const Pieces& pieces) {
  const std::string teams = fmt::format("in teams of {}", chunking.team.size);
  launchWhere(plan, pieces.count - 2, [&] {
    KernelWriter w(plan);
    ScanWriter(w, node, scan, chunking, pieces, pieces.count - 1).writeTotals();
    launchFor(w, node, "totals of pieces " + teams);
  });
  KernelWriter w(plan);
  ScanWriter(w, node, scan, chunking, pieces, pieces.count).writeResults();
  launchFor(w, node, "scan " + teams);
}

}  // namespace kiln::schedule::gpu
