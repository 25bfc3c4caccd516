#pragma once

#include <string>
#include <vector>

#include "ir/arithmetic.h"
#include "support/dtype.h"
#include "sym/expr.h"

namespace kiln::loop {

using ir::Arithmetic;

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

struct Instruction;
using Block = std::vector<Instruction>;

struct Instruction {
  /// Offsets count elements. A mask is an optional last operand; lanes that it leaves out touch no memory.
  enum class Kind : uint8_t {
    Constant,   ///< `real` or integers[0] in every lane
    Index,      ///< indices[0], as an i64
    Iota,       ///< 0, 1, 2 and so on
    Broadcast,  ///< a scalar in every lane
    Apply,      ///< `op`, with the meaning that it has in the graph IR
    MulAdd,     ///< a * b + c, rounded once where the machine can
    Cast,
    Bitcast,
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
    For,       ///< `body` for the symbol indices[0] in [indices[1], indices[2])
    If,        ///< (condition) `body`, else `otherwise`
    Break,     ///< (condition) leaves the innermost For if it is true
    Fault,     ///< (condition) ends the kernel with fault integers[0] if it is true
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

/// A function that runs `body` once for each task in a range.
struct Kernel {
  /// Pointers. No element that is written through one is reached through another.
  std::vector<Value> buffers;
  /// Bytes private to the thread, aligned to 64.
  Value scratch;
  /// The symbols that the caller supplies.
  sym::Exprs sizes;
  sym::Expr task;
  Block body;
  int valueCount = 0;
};

/// Kernels that differ only in the identity of their symbols print alike.
std::string print(const Kernel& kernel);

}  // namespace kiln::loop
