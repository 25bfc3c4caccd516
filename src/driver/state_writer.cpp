#include "driver/state_writer.h"

#include <algorithm>

#include "driver/attachments.h"
#include "ir/attachments.h"
#include "ir/structure.h"
#include "sym/bounds.h"

namespace kiln::driver {
namespace {

using schedule::StatePiece;

std::set<sym::Expr> symbolsIn(const sym::Expr& size) {
  std::set<sym::Expr> symbols;
  sym::collectSymbols(size, symbols);
  return symbols;
}

/// Whether it lets the symbol that is its first detail be 1 or equal to its second, but not 0.
bool isOfBroadcast(const ir::Requirement& requirement) {
  if (requirement.details.size() != 2 || !requirement.details[0].isSymbol()) return false;
  const auto allows = [&](const sym::Expr& size) {
    return sym::provesAtMost(0, sym::substitute(requirement.slack, {{requirement.details[0], size}}));
  };
  return allows(1) && allows(requirement.details[1]) && !allows(0);
}

/// Where the sizes of a module's state come from, and how they change.
class StateSizes {
 public:
  StateSizes(const ir::Module& module, std::span<const StatePiece> pieces) : module_(module) {
    for (const ir::Value& input : module.inputs()) {
      if (!attachmentsOf(module).state.contains(input->name)) ir::collectSymbols(input->type, given_);
    }
    std::set<sym::Expr> slacks;
    // For the size of a broadcast's result, the symbols that are stretched to it.
    std::map<sym::Expr, std::set<sym::Expr>> stretched;
    forEachNode(module.main, [&](const ir::Node& node) {
      if (node.is(ir::kIf)) chosen_.insert(node.defines.begin(), node.defines.end());
      if (!node.is(ir::kRequire)) return;
      const ir::Requirement requirement = requirementOf(node);
      slacks.insert(requirement.slack);
      if (isOfBroadcast(requirement)) stretched[requirement.details[1]].insert(requirement.details[0]);
    });
    // Sizes that are broadcast against each other start as equal, but for one that is appended to.
    for (auto& [common, sizes] : stretched) {
      sizes.insert(common);
      std::erase_if(sizes, [&](const sym::Expr& size) { return isAppendedTo(pieces, size); });
      for (const sym::Expr& a : sizes) {
        for (const sym::Expr& b : sizes) slacks.insert(a - b);
      }
    }
    findFirstSizes(pieces, slacks);
    for (const StatePiece& piece : pieces) {
      if (growingAxis(piece) && (leader_ == nullptr || (isChosen(*leader_) && !isChosen(piece))))
        leader_ = &piece;
    }
  }

  /// Itself if it starts as 0, or if an ordinary input has it.
  sym::Expr firstSize(const sym::Expr& size) const { return first_.contains(size) ? first_.at(size) : size; }

  /// The axis whose size is the state's length, if the piece has one.
  std::optional<size_t> lengthAxis(const StatePiece& piece) const {
    const auto axis = growingAxis(piece);
    if (!axis) return std::nullopt;
    const sym::Expr& length = before(*leader_);
    const bool growsAlike = sym::substitute(growthOf(piece), {{before(piece), length}}) == growthOf(*leader_);
    return before(piece) == length || growsAlike ? axis : std::nullopt;
  }

  /// A piece that grows for reasons of its own, as the keys of an encoder do, is left as it is.
  bool canBeCut(const StatePiece& piece) const {
    if (!piece.storage || !piece.onlyAppends) return false;
    if (!piece.spareAxis) return !piece.isWritten;
    if (lengthAxis(piece)) return true;
    const sym::Expr growth = growthOf(piece);
    const auto isUnrelated = [&](const sym::Expr& symbol) {
      return chosen_.contains(symbol) || (given_.contains(symbol) && !dependsOn(growthOf(*leader_), symbol));
    };
    return !isChosen(*leader_) && growth.offset() == 0 && std::ranges::all_of(symbolsIn(growth), isUnrelated);
  }

 private:
  /// Exporters often leave the batch of a state unnamed, and only the graph's checks tie it to an input's.
  void findFirstSizes(std::span<const StatePiece> pieces, const std::set<sym::Expr>& slacks) {
    std::set<sym::Expr> open;
    for (const StatePiece& piece : pieces) ir::collectSymbols(piece.input->type, open);
    std::erase_if(open, [&](const sym::Expr& symbol) { return given_.contains(symbol); });
    for (size_t count = SIZE_MAX; std::exchange(count, open.size()) > open.size();) {
      for (const sym::Expr& slack : slacks) {
        if (!slacks.contains(-slack)) continue;
        for (const sym::Expr& symbol : symbolsIn(slack)) {
          const sym::Expr other = firstSize(symbol - slack);
          if ((other.isConstant() || given_.contains(other)) && open.erase(symbol) > 0)
            first_[symbol] = other;
        }
      }
    }
  }

  bool isAppendedTo(std::span<const StatePiece> pieces, const sym::Expr& size) const {
    return size.isSymbol() && std::ranges::any_of(pieces, [&](const StatePiece& piece) {
             const ir::Shape& shape = piece.input->type.shape;
             const auto axis = static_cast<size_t>(std::ranges::find(shape, size) - shape.begin());
             return axis < shape.size() && shapeAfter(piece)[axis] != size &&
                    dependsOn(shapeAfter(piece)[axis], size);
           });
  }

  const ir::Shape& shapeAfter(const StatePiece& piece) const {
    return module_.main.results[piece.result]->type.shape;
  }

  std::optional<size_t> growingAxis(const StatePiece& piece) const {
    if (piece.storage) return piece.spareAxis;
    const ir::Shape& shape = piece.input->type.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const sym::Expr& size = shape[axis];
      const sym::Expr& after = shapeAfter(piece)[axis];
      if (size.isConstant() || after == size) continue;
      if (dependsOn(after, size) || (!given_.contains(size) && !first_.contains(size))) return axis;
    }
    return std::nullopt;
  }

  const sym::Expr& before(const StatePiece& piece) const {
    return piece.input->type.shape[*growingAxis(piece)];
  }
  sym::Expr growthOf(const StatePiece& piece) const {
    return shapeAfter(piece)[*growingAxis(piece)] - before(piece);
  }

  /// Whether a branch decides how much it grows.
  bool isChosen(const StatePiece& piece) const {
    return std::ranges::any_of(symbolsIn(growthOf(piece)),
                               [&](const sym::Expr& symbol) { return chosen_.contains(symbol); });
  }

  const ir::Module& module_;
  /// The symbols of the ordinary inputs, and those that a branch defines.
  std::set<sym::Expr> given_;
  std::set<sym::Expr> chosen_;
  sym::Substitution first_;
  /// The first piece that grows, and if possible on every run.
  const StatePiece* leader_ = nullptr;
};

int32_t axisOrNone(std::optional<size_t> axis) { return axis ? static_cast<int32_t>(*axis) : -1; }

uint32_t pieceOf(const ir::Node& node) {
  return static_cast<uint32_t>(node.attributes.get<int64_t>("piece"));
}

}  // namespace

StateWriter::StateWriter(const ir::Module& module, Assembler& code) : module_(module), code_(code) {
  std::map<size_t, size_t> results;
  for (const auto& [input, output] : attachmentsOf(module).state)
    results[positionOfInput(module, input)] = positionOfOutput(module, output);
  for (const auto& [input, result] : results) plan_.pieces.push_back({module.inputs()[input], result});
}

void StateWriter::describe(format::ProgramT& program) const {
  if (plan_.pieces.empty()) return;
  const StateSizes sizes(module_, plan_.pieces);
  for (const StatePiece& piece : plan_.pieces) {
    format::StatePieceT& form = *program.state.emplace_back(std::make_unique<format::StatePieceT>());
    form.input = positionOfInput(module_, piece.input->name);
    form.output = piece.result;
    for (const sym::Expr& size : piece.input->type.shape)
      form.first_sizes.push_back(code_.declare(sizes.firstSize(size)));
    form.spare_axis = axisOrNone(piece.spareAxis);
    if (piece.spareAxis) form.capacity = code_.declare(piece.capacity);
    form.length_axis = axisOrNone(sizes.lengthAxis(piece));
    form.can_be_cut = sizes.canBeCut(piece);
  }
}

void StateWriter::writeClaim(const ir::Node& node) const {
  const auto& range = node.attributes.get<sym::Exprs>("range");
  const auto axis = static_cast<uint32_t>(node.attributes.get<int64_t>("axis"));
  code_.claim(
      {.piece = pieceOf(node), .axis = axis, .begin = code_.size(range[0]), .end = code_.size(range[1])},
      plan_.pieces[pieceOf(node)].capacity);
}

void StateWriter::writeRemember(const ir::Node& node, std::span<const ir::Value> kept,
                                std::span<const format::Address> addresses) const {
  const ir::Type& runs = kept[0]->type;
  code_.remember({.piece = pieceOf(node),
                  .offsets = addresses[0].buffer(),
                  .values = addresses[1].buffer(),
                  .count = code_.size(runs.elementCount()),
                  .elements = code_.size(sym::product(std::span(kept[1]->type.shape).subspan(runs.rank())))});
}

}  // namespace kiln::driver
