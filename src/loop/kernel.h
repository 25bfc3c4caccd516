#pragma once

#include <string>
#include <vector>

#include "ir/arithmetic.h"
#include "support/dtype.h"
#include "sym/expr.h"

namespace kiln::loop {

using ir::Arithmetic;

/// On a GPU, the widest load or store. Every buffer is aligned to it.
constexpr int kWideAccessBytes = 16;
constexpr int kWarpThreads = 32;

/// A vector of `lanes` elements, or a pointer to elements.
struct Type {
  DType dtype = DType::F32;
  int lanes = 1;
  bool isPointer = false;

  friend bool operator==(const Type&, const Type&) = default;
};

/// The result of an instruction, or a parameter. It is visible to the end of its block.
struct Value {
  int id = -1;
  Type type;

  explicit operator bool() const { return id >= 0; }
};

/// See TileRegisters.
enum class TileOperation : uint8_t { Zero, Load, Store, MultiplyAdd, MultiplyAddBytes };

struct Instruction;
using Block = std::vector<Instruction>;

struct Instruction {
  /// Offsets count elements. A mask is an optional last operand; lanes that it leaves out touch no memory.
  enum class Kind : uint8_t {
    Constant,   ///< `real` or integers[0] in every lane
    Index,      ///< indices[0], as an i64
    Iota,       ///< 0, 1, 2 and so on
    Broadcast,  ///< a scalar in every lane
    Apply,      ///< `op`, with the meaning that it has in the graph IR; with integers, Builder's quick form
    MulAdd,     ///< a * b + c, rounded once where the machine can
    Dot,  ///< (terms, words, sums): each sum plus the products of its 32-bit word with a word of terms, which
          ///< are four u8 against i8, four i8 where the machine has that, two i16, or two bfloat16 whose
          ///< denormals count as zero. The terms are one word for all sums, or one for each. Sums of i16 each
          ///< take two u8 against i8, and must not overflow
    Cast,      ///< to bfloat16 only as Builder::roundToBfloat; with integers, Builder::roundToInteger
    Bitcast,   ///< on a CPU, a vector may become one of more lanes or fewer
    Shuffle,   ///< the lanes `integers` of two vectors laid end to end
    Any,       ///< whether any lane is true
    Offset,    ///< pointer + indices[0]
    Load,      ///< (pointer, mask) at indices[0]
    Store,     ///< (pointer, value, mask) at indices[0]
    Gather,    ///< (pointer, offsets, mask)
    Scatter,   ///< (pointer, offsets, value, mask)
    Prefetch,  ///< (pointer) at indices[0], into cache level integers[0]; any address is harmless
    Array,     ///< integers[0] uninitialised elements on the stack
    Variable,  ///< a register that can be assigned
    Read,      ///< (variable)
    Write,     ///< (variable, value)
    Let,       ///< the symbol indices[0] stands for an i64 operand, to the end of the block
    For,       ///< `body` for the symbol indices[0] in [indices[1], indices[2]); unrolled if integers[0]
    If,        ///< (condition) `body`, else `otherwise`; the body is rare if integers[0]
    Break,     ///< (condition) leaves the innermost For if it is true
    Tile,      ///< the TileOperation integers[0] on the tile registers that follow it. A load or a store has
               ///< (pointer), and the bytes between its rows in indices[0]
    Fault,     ///< (condition) ends the kernel with fault integers[0] if it is true

    // These are for GPUs, where a fault is only recorded and a masked load gives 0. Every thread of the
    // block must reach a Barrier and each instruction of a warp.
    Barrier,       ///< the block's earlier accesses to scratch memory come before its later ones
    AwaitEarlier,  ///< until here earlier launches may still be running, so only weights may be touched
    StartCopy,     ///< (to, from, condition) at indices[0] and [1]: kWideAccessBytes into scratch memory, or
                   ///< zeros
    CommitCopies,  ///< ends a batch of this thread's copies
    AwaitCopies,   ///< waits until no more than integers[0] of its batches are unfinished
    WarpReduce,    ///< `op` over the scalar of integers[0] neighbouring threads, a power of two up to a warp
    WarpMix,       ///< (sums, left, right) at indices[0]: a WarpProduct whose left factor is the variable of
                   ///< an earlier tile's sums, rounded to the right one's type. The columns of that tile are
                   ///< the depth, and `right` has a line for each, `pitch` apart
    WarpProduct,   ///< (sums, left, right) at indices[0] and [1]; `integers` is a WarpTile
  };

  Kind kind = Kind::Constant;
  Value result;
  std::vector<Value> operands;
  sym::Exprs indices;
  Arithmetic op = Arithmetic::Add;
  double real = 0;
  std::vector<int64_t> integers;
  Block body;
  Block otherwise;
};

/// The work of a tensor core. A warp multiplies `rows` by `columns` over kDepthBytes of depth, and adds the
/// result to its threads' float32 sums. Each factor is in scratch memory, with `pitch` elements from one row
/// or column to the next. float32 factors are rounded to TensorFloat-32. Rows of u8 and columns of i8 have
/// sums of i32, which wrap.
///
/// The result is cut into pieces of 16 by 8, taken row by row. Of each, thread t holds four sums: those in
/// rows t / 4 and t / 4 + 8, and in columns 2 * (t % 4) and the next.
struct WarpTile {
  static constexpr int64_t kDepthBytes = 32;

  /// Multiples of 16.
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t pitch = 0;

  int64_t sumsPerThread() const { return rows * columns / kWarpThreads; }
  /// Where the sum at a position in a thread's vector belongs.
  sym::Expr rowOf(int64_t sum, const sym::Expr& thread) const {
    return sum / 4 / (columns / 8) * 16 + sum % 4 / 2 * 8 + sym::floorDiv(sym::mod(thread, kWarpThreads), 4);
  }
  sym::Expr columnOf(int64_t sum, const sym::Expr& thread) const {
    return sum / 4 % (columns / 8) * 8 + sum % 2 + sym::mod(thread, 4) * 2;
  }
};

/// A function that runs `body` once for each task in a range. On a GPU a task is a block of threads.
struct Kernel {
  /// Pointers. No element that is written through one is reached through another.
  std::vector<Value> buffers;
  /// Bytes private to the task, aligned to 64. On a GPU they are shared memory, aligned to 16.
  Value scratch;
  /// The symbols that the caller supplies.
  sym::Exprs sizes;
  sym::Expr task;
  /// On a CPU, the runtime sees this many tasks for each of these. The body runs once for all the
  /// neighbouring ones that a thread takes together: the shares [firstShare, endShare) of `task`.
  int64_t shares = 1;
  sym::Expr firstShare;
  sym::Expr endShare = 1;
  /// On a GPU, the index of the thread in its block.
  sym::Expr thread;
  Block body;
  int valueCount = 0;
  /// What the schedules decided, for people who read the listing.
  std::vector<std::string> notes;
};

/// Kernels that differ only in the identity of their symbols print alike.
std::string print(const Kernel& kernel);

}  // namespace kiln::loop
