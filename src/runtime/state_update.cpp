#include "runtime/state_update.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>
#include <utility>

#include "support/error.h"
#include "support/padding.h"

namespace kiln::runtime {
namespace {

constexpr int64_t kOpenSize = -1;
/// Positions of fewer bytes than this come in odd multiples of kPositionsInStep, so that rows start on
/// cache lines, and in different sets.
constexpr int64_t kShortPositionBytes = 1024;
constexpr int64_t kPositionsInStep = 16;
/// To move a piece costs a GPU an allocation and a wait, however small it is. So it is given at least this
/// many spare positions, or bytes if those are fewer.
constexpr int64_t kLeastSparePositions = 512;
constexpr int64_t kLeastSpareBytes = 1 << 20;

/// The host's spare room is free until it is written, and a GPU's is not.
int64_t capacityFor(const Piece& piece, int64_t needed, const Device& device) {
  Tensor::Dims shape = piece.shape;
  shape[piece.spareAxis] = needed;
  const int64_t bytes = checkedByteCount(piece.dtype, shape);
  if (bytes == 0) return needed;
  const int64_t leastSpare = std::min(kLeastSparePositions, kLeastSpareBytes / (bytes / needed));
  const int64_t wanted =
      needed + (device.facts().kind == DeviceKind::Cpu ? needed : std::max(needed / 4, leastSpare));
  shape.erase(shape.begin(), shape.begin() + piece.spareAxis + 1);
  if (checkedByteCount(piece.dtype, shape) >= kShortPositionBytes) return wanted;
  return roundUp(wanted, 2 * kPositionsInStep) + kPositionsInStep;
}

}  // namespace

StateUpdate::StateUpdate(const format::ProgramT& program, const Device& device, const Registers& registers,
                         bool poison)
    : program_(program),
      store_{program, device, registers.queue, poison},
      registers_(registers),
      filled_(program.state.size()) {
  started_.reserve(program.state.size());
  for (const auto& piece : program.state) {
    const format::PortT& input = *program.inputs[piece->input];
    const format::PortT& output = *program.outputs[piece->output];
    forms_.push_back(
        {piece->input, input.buffer, output.buffer, piece->capacity, static_cast<uint32_t>(axes_.size())});
    for (size_t axis = 0; axis < input.shape.size(); ++axis)
      axes_.push_back({output.shape[axis]->size, input.shape[axis]->name.empty()});
  }
}

void StateUpdate::giveShapes(std::span<const Piece> pieces, std::span<const Tensor::Dims*> shapes) {
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (pieces[i].hasStarted()) {
      shapes[forms_[i].input] = &pieces[i].shape;
      continue;
    }
    for (const auto& dimension : program_.inputs[forms_[i].input]->shape) {
      if (!dimension->name.empty()) registers_.sizes[dimension->size] = kOpenSize;
    }
  }
}

void StateUpdate::begin(std::span<Piece> pieces) {
  pieces_ = pieces;
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (!pieces[i].hasStarted()) start(i);
    if (pieces[i].spareAxis >= 0) filled_[i] = pieces[i].shape[pieces[i].spareAxis];
    bind(i);
  }
}

void StateUpdate::start(size_t index) {
  const format::StatePieceT& form = *program_.state[index];
  Tensor::Dims shape;
  for (const auto& dimension : program_.inputs[form.input]->shape) {
    int64_t& size = registers_.sizes[dimension->size];
    if (size == kOpenSize) size = std::max<int64_t>(registers_.sizes[form.first_sizes[shape.size()]], 0);
    shape.push_back(size);
  }
  pieces_[index] = store_.start(index, shape);
  started_.push_back(index);
}

void StateUpdate::bind(size_t index) {
  const Piece& piece = pieces_[index];
  // The state holds the block, and a register that shared it would keep it past a move.
  registers_.buffers[forms_[index].before] = {piece.buffer.data};
  if (piece.spareAxis >= 0) registers_.sizes[forms_[index].capacity] = piece.capacity;
}

int64_t StateUpdate::claim(size_t index, size_t axis, int64_t begin, int64_t end) {
  ensure(index < pieces_.size(), "the program claims state that the run does not have");
  const Piece& piece = pieces_[index];
  int64_t copied = 0;
  if (std::cmp_equal(axis, piece.spareAxis)) {
    if (end > piece.capacity) copied = grow(index, end);
    filled_[index] = std::max(filled_[index], end);
  } else {
    ensure(end <= piece.shape[axis], "the program claims more than a piece of state has");
  }
  end = std::min(end, piece.shape[axis]);
  if (begin >= end) return copied;
  const PitchedRows rows = piece.slab(axis, begin, end);
  Buffer kept = store_.queue.allocate(rows.count * rows.bytes);
  store_.copy({kept.data, rows.count, rows.bytes, rows.bytes}, rows);
  journal_.push_back({.piece = index, .values = std::move(kept), .axis = axis, .begin = begin, .end = end});
  return copied + rows.count * rows.bytes;
}

/// The move stands even if the run fails, so that only one piece at a time is held twice.
int64_t StateUpdate::grow(size_t index, int64_t needed) {
  Piece& piece = pieces_[index];
  Piece filled = piece;
  filled.shape[piece.spareAxis] = filled_[index];
  Piece larger = store_.copyOf(filled, capacityFor(piece, needed, store_.device));
  store_.queue.drain();
  piece.capacity = larger.capacity;
  piece.buffer = std::move(larger.buffer);
  bind(index);
  return checkedByteCount(filled.dtype, filled.shape);
}

void StateUpdate::remember(size_t index, Buffer offsets, Buffer values, int64_t count, int64_t elements) {
  ensure(index < pieces_.size() && offsets.block && values.block,
         "the program remembers what it does not have");
  if (count == 0 || elements == 0) return;
  journal_.push_back({.piece = index,
                      .values = std::move(values),
                      .offsets = std::move(offsets),
                      .count = count,
                      .runBytes = elements * byteSize(pieces_[index].dtype)});
}

void StateUpdate::checkResults() const {
  for (size_t i = 0; i < pieces_.size(); ++i) {
    const Piece& piece = pieces_[i];
    const Form& form = forms_[i];
    ensure(form.isInPlace() || registers_.buffers[form.after].block,
           "the program did not allocate a piece of state");
    for (size_t axis = 0; axis < piece.shape.size(); ++axis) {
      const Axis& after = axes_[form.firstAxis + axis];
      const int64_t size = registers_.sizes[after.size];
      if (size < 0 || (after.isFixed && size != piece.shape[axis])) misfit(i, axis, size);
      const bool fits =
          std::cmp_equal(axis, piece.spareAxis) ? size <= filled_[i] : size == piece.shape[axis];
      ensure(fits || !form.isInPlace(), "a piece of state does not fit its place");
    }
  }
}

void StateUpdate::misfit(size_t index, size_t axis, int64_t size) const {
  const format::StatePieceT& form = *program_.state[index];
  throw InputError("output {} has size {} on axis {}, so it cannot be the state's {}, which has {}",
                   quote(program_.outputs[form.output]->name), size, axis,
                   quote(program_.inputs[form.input]->name), pieces_[index].shape[axis]);
}

void StateUpdate::commit() noexcept {
  for (size_t i = 0; i < pieces_.size(); ++i) {
    Piece& piece = pieces_[i];
    const Form& form = forms_[i];
    for (size_t axis = 0; axis < piece.shape.size(); ++axis)
      piece.shape[axis] = registers_.sizes[axes_[form.firstAxis + axis].size];
    if (!form.isInPlace()) piece.buffer = registers_.buffers[form.after];
  }
  pieces_ = {};
  started_.clear();
  journal_.clear();
}

void StateUpdate::rollBack() noexcept {
  if (pieces_.empty()) return;
  try {
    store_.queue.forgetFaults();
    for (const Overwritten& overwritten : std::views::reverse(journal_)) restore(overwritten);
    store_.queue.drain();
    for (const size_t index : started_) pieces_[index] = {};
  } catch (const std::exception&) {
    for (Piece& piece : pieces_) piece = {};
  }
}

void StateUpdate::restore(const Overwritten& overwritten) const {
  const Piece& piece = pieces_[overwritten.piece];
  if (!overwritten.offsets.block) {
    const PitchedRows rows = piece.slab(overwritten.axis, overwritten.begin, overwritten.end);
    store_.copy(rows, {overwritten.values.data, rows.count, rows.bytes, rows.bytes});
    return;
  }
  // In lots, since a GPU waits for each read, and since this must not need more memory.
  std::array<int64_t, 512> offsets{};
  for (int64_t first = 0; first < overwritten.count; first += std::ssize(offsets)) {
    const int64_t count = std::min(overwritten.count - first, std::ssize(offsets));
    store_.queue.copyToHost(offsets.data(), overwritten.offsets.data + first * byteSize(DType::I64),
                            count * byteSize(DType::I64));
    for (int64_t i = 0; i < count; ++i) {
      const int64_t start = offsets[i] * byteSize(piece.dtype);
      // A GPU takes 0 for an index out of range, even of an empty axis.
      if (start < 0 || start + overwritten.runBytes > piece.buffer.room()) continue;
      store_.queue.copy(piece.buffer.data + start,
                        overwritten.values.data + (first + i) * overwritten.runBytes, overwritten.runBytes);
    }
  }
}

}  // namespace kiln::runtime
