#include "codegen/gpu/source.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "codegen/gpu/expressions.h"
#include "support/error.h"

namespace kiln::codegen::gpu {
namespace {

using loop::Instruction;
using loop::Value;
using Kind = Instruction::Kind;
/// The text of each lane of a value.
using Lanes = std::vector<std::string>;

constexpr std::string_view kMembers = "xyzw";

struct Pointer {
  std::string base;
  /// "GLOBAL", "SHARED", or empty for a thread's own memory.
  std::string_view space;
  /// Whether `base` is aligned for the widest access.
  bool aligned = true;
  sym::Expr offset;
};

/// Lanes that one access moves, as a vector of up to four members. Narrow lanes share 32-bit members.
struct Piece {
  int lanes = 1;
  int lanesPerMember = 1;
  std::string type;
};

bool contains(const loop::Block& block, Kind kind) {
  return std::ranges::any_of(block, [&](const Instruction& instruction) {
    return instruction.kind == kind || contains(instruction.body, kind) ||
           contains(instruction.otherwise, kind);
  });
}

std::string quickText(loop::Arithmetic op, const Lanes& operands) {
  if (op == loop::Arithmetic::Pow) return fmt::format("POWER_OF_TWO_QUICKLY({})", operands[1]);
  return fmt::format("{}_QUICKLY({})", op == loop::Arithmetic::Div ? "DIVIDE" : "MAX",
                     fmt::join(operands, ", "));
}

class Printer {
 public:
  Printer(const Dialect& dialect, const loop::Kernel& kernel)
      : dialect_(dialect), kernel_(kernel), values_(kernel.valueCount), pointers_(kernel.valueCount) {}

  std::string print(const std::string& symbol, int64_t scratchBytes) {
    ensure(contains(kernel_.body, Kind::AwaitEarlier), "a GPU kernel must wait for the launch before it");
    const int64_t threads = sym::extentOf(kernel_.thread).offset();
    const Lanes parameters = openParameters();
    if (scratchBytes > 0) {
      line(dialect_.scratch, fmt::arg("vectors", (scratchBytes - 1) / loop::kWideAccessBytes + 1));
      pointers_[kernel_.scratch.id] = {"((SHARED u8*)scratch)", "SHARED"};
    }
    if (!dialect_.hasShuffles &&
        (contains(kernel_.body, Kind::WarpReduce) || contains(kernel_.body, Kind::WarpMix)))
      line("SHARED u64 exchange[{}];", threads);
    define(kernel_.task, "task", "firstTask + BLOCK");
    define(kernel_.thread, "thread", "THREAD");
    printBlock(kernel_.body);
    return fmt::format(fmt::runtime(dialect_.header), fmt::arg("name", symbol), fmt::arg("threads", threads),
                       fmt::arg("parameters", fmt::format("{}", fmt::join(parameters, ", ")))) +
           " {\n" + text_ + "}\n";
  }

 private:
  template <typename... Arguments>
  void line(std::string_view format, const Arguments&... arguments) {
    text_.append(size_t{2} * depth_, ' ');
    text_ += fmt::format(fmt::runtime(format), arguments...) + '\n';
  }

  std::string newName(std::string_view stem = "v") { return fmt::format("{}{}", stem, nameCount_++); }
  std::string index(const sym::Expr& expr) const { return indexText(expr, symbols_); }
  const Lanes& lanesOf(const Value& value) const { return values_[value.id]; }

  void define(const sym::Expr& symbol, const std::string& name, const std::string& value) {
    line("const {0} {1} = ({0})({2});", indexType(symbol), name, value);
    symbols_[symbol] = name;
  }

  std::string declare(DType dtype, const std::string& value) {
    std::string name = newName();
    line("const {} {} = {};", registerType(dtype), name, value);
    return name;
  }

  Lanes openParameters() {
    Lanes parameters;
    for (const Value& buffer : kernel_.buffers) {
      const std::string name = newName("buffer");
      const std::string_view type = memoryType(buffer.type.dtype);
      parameters.push_back(fmt::format(fmt::runtime(dialect_.bufferParameters), fmt::arg("type", type),
                                       fmt::arg("name", name)));
      if (!dialect_.openBuffer.empty())
        line(dialect_.openBuffer, fmt::arg("type", type), fmt::arg("name", name));
      pointers_[buffer.id] = {name, "GLOBAL"};
    }
    for (const sym::Expr& size : kernel_.sizes) {
      const std::string name = newName("given");
      parameters.push_back("i64 " + name);
      define(size, newName("size"), name);
    }
    parameters.insert(parameters.end(), {"i64 firstTask", "GLOBAL i32* fault", "i32 faultBase"});
    return parameters;
  }

  void printBlock(const loop::Block& block) {
    for (const Instruction& instruction : block) {
      if (!instruction.result) {
        printEffect(instruction);
      } else if (instruction.result.type.isPointer) {
        pointers_[instruction.result.id] = printPointer(instruction);
      } else {
        values_[instruction.result.id] = printValue(instruction);
      }
    }
  }

  void printNested(const loop::Block& block) {
    ++depth_;
    printBlock(block);
    --depth_;
  }

  /// The constant is kept apart, so that it can go into the instruction.
  std::string address(const Value& pointer, const sym::Expr& at) const {
    const Pointer& from = pointers_[pointer.id];
    const sym::Expr offset = from.offset + at;
    return fmt::format("({} + ({}) + ({}))", from.base, index(offset - offset.offset()), offset.offset());
  }

  Pointer printPointer(const Instruction& instruction) {
    const std::string_view type = memoryType(instruction.result.type.dtype);
    if (instruction.kind == Kind::Array) {
      const std::string name = newName("array");
      line("{} {}[{}];", type, name, std::max<int64_t>(instruction.integers[0], 1));
      return {name, "", false};
    }
    const Value& source = instruction.operands[0];
    Pointer pointer = pointers_[source.id];
    if (instruction.kind == Kind::Offset) {
      pointer.offset += instruction.indices[0];
      return pointer;
    }
    const std::string name = newName("pointer");
    line("{0} {1}* const {2} = ({0} {1}*){3};", pointer.space, type, name, address(source, 0));
    const sym::Expr bytes = pointer.offset * byteSize(source.type.dtype);
    return {name, pointer.space, pointer.aligned && sym::mod(bytes, loop::kWideAccessBytes) == 0};
  }

  /// Lanes whose operands are the same are computed once.
  Lanes perLane(const Instruction& instruction, const std::function<std::string(const Lanes&)>& textOf) {
    Lanes result;
    std::map<Lanes, std::string> computed;
    for (int lane = 0; lane < instruction.result.type.lanes; ++lane) {
      Lanes operands;
      for (const Value& operand : instruction.operands)
        operands.push_back(operand.type.isPointer ? "" : lanesOf(operand)[lane]);
      std::string& name = computed[operands];
      if (name.empty()) name = declare(instruction.result.type.dtype, textOf(operands));
      result.push_back(name);
    }
    return result;
  }

  Lanes printValue(const Instruction& instruction) {
    const auto [dtype, lanes, isPointer] = instruction.result.type;
    const std::vector<Value>& operands = instruction.operands;
    const DType from = operands.empty() ? dtype : operands.back().type.dtype;
    Lanes result;
    switch (instruction.kind) {
      case Kind::Constant:
        result.assign(lanes, literal(dtype, instruction.real,
                                     instruction.integers.empty() ? 0 : instruction.integers[0]));
        return result;
      case Kind::Index: return {declare(dtype, index(instruction.indices[0]))};
      case Kind::Iota:
        for (int lane = 0; lane < lanes; ++lane) result.push_back(literal(dtype, lane, lane));
        return result;
      case Kind::Broadcast: result.assign(lanes, lanesOf(operands[0])[0]); return result;
      case Kind::Shuffle:
        for (const int64_t lane : instruction.integers)
          result.push_back(lanesOf(operands[lane / operands[0].type.lanes])[lane % operands[0].type.lanes]);
        return result;
      case Kind::Any: return {declare(dtype, fmt::format("{}", fmt::join(lanesOf(operands[0]), " | ")))};
      case Kind::Apply:
        return perLane(instruction, [&](const Lanes& x) {
          return instruction.integers.empty() ? applyText(dialect_, instruction.op, from, x)
                                              : quickText(instruction.op, x);
        });
      case Kind::MulAdd:
        return perLane(instruction, [&](const Lanes& x) {
          return fmt::format("fma{}({})", from == DType::F32 ? dialect_.floatSuffix : "", fmt::join(x, ", "));
        });
      case Kind::Cast:
        return perLane(instruction,
                       [&](const Lanes& x) { return castText(x[0], from, instruction.result.type.dtype); });
      case Kind::Bitcast:
        return perLane(instruction, [&](const Lanes& x) {
          return bitcastText(x[0], from, instruction.result.type.dtype);
        });
      case Kind::Read: return perLane(instruction, [](const Lanes& x) { return x[0]; });
      case Kind::Variable: {
        const std::string name = newName();
        line("{} {}[{}];", registerType(dtype), name, lanes);
        for (int lane = 0; lane < lanes; ++lane) result.push_back(fmt::format("{}[{}]", name, lane));
        return result;
      }
      case Kind::Load: return printLoad(instruction);
      case Kind::Gather:
        return perLane(instruction, [&](const Lanes& x) {
          const std::string element = fmt::format("{}[{}]", address(operands[0], 0), x[1]);
          return x.size() > 2 ? fmt::format("{} ? {} : 0", x[2], element) : element;
        });
      case Kind::WarpReduce: return {printWarpReduce(instruction)};
      default: internalError("this instruction is not for GPUs");
    }
  }

  /// The condition of each lane; empty ones where the instruction has no mask at that position.
  Lanes maskOf(const Instruction& instruction, size_t position, int lanes) const {
    if (instruction.operands.size() <= position) return Lanes(lanes);
    Lanes mask = lanesOf(instruction.operands[position]);
    for (std::string& condition : mask) condition = fmt::format("if ({}) ", condition);
    return mask;
  }

  Piece pieceOf(const Instruction& access, const Lanes& mask) const {
    const Value& pointer = access.operands[0];
    const Pointer& from = pointers_[pointer.id];
    const auto bytes = static_cast<int>(byteSize(pointer.type.dtype));
    const bool whole = from.aligned && std::ranges::count(mask, mask[0]) == std::ssize(mask);
    int lanes = whole ? loop::kWideAccessBytes / bytes : 1;
    while (mask.size() % lanes != 0 || sym::mod(from.offset + access.indices[0], lanes) != 0) lanes /= 2;
    if (lanes > 4) return {lanes, 4 / bytes, fmt::format("u32x{}", lanes * bytes / 4)};
    const std::string type(memoryType(pointer.type.dtype));
    return {lanes, 1, lanes == 1 ? type : fmt::format("{}x{}", type, lanes)};
  }

  std::string place(const Instruction& access, const Piece& piece, int lane) const {
    const Value& pointer = access.operands[0];
    return fmt::format("*({} {}*){}", pointers_[pointer.id].space, piece.type,
                       address(pointer, access.indices[0] + lane));
  }

  Lanes printLoad(const Instruction& load) {
    const DType dtype = load.result.type.dtype;
    const Lanes mask = maskOf(load, 1, load.result.type.lanes);
    const Piece piece = pieceOf(load, mask);
    Lanes result;
    for (int first = 0; first < std::ssize(mask); first += piece.lanes) {
      const std::string name = newName();
      line("{0} {1} = ZERO({0}); {2}{1} = {3};", piece.type, name, mask[first], place(load, piece, first));
      for (int lane = 0; lane < piece.lanes; ++lane) {
        std::string element =
            piece.lanes == 1 ? name : fmt::format("{}.{}", name, kMembers[lane / piece.lanesPerMember]);
        if (piece.lanesPerMember > 1) {
          element = fmt::format("({})({} >> {})", memoryType(dtype), element,
                                lane % piece.lanesPerMember * 8 * byteSize(dtype));
        }
        result.push_back(declare(dtype, element));
      }
    }
    return result;
  }

  void printStore(const Instruction& store) {
    const Lanes& value = lanesOf(store.operands[1]);
    const Lanes mask = maskOf(store, 2, static_cast<int>(value.size()));
    const Piece piece = pieceOf(store, mask);
    const int width = 32 / piece.lanesPerMember;
    for (int first = 0; first < std::ssize(value); first += piece.lanes) {
      const std::string name = piece.lanes == 1 ? value[first] : newName();
      if (piece.lanes > 1) line("{} {};", piece.type, name);
      for (int lane = 0; piece.lanes > 1 && lane < piece.lanes; ++lane) {
        const int part = lane % piece.lanesPerMember;
        const std::string element =
            piece.lanesPerMember == 1
                ? value[first + lane]
                : fmt::format("(u32)(u{}){} << {}", width, value[first + lane], part * width);
        line("{}.{} {}= {};", name, kMembers[lane / piece.lanesPerMember], part == 0 ? "" : "|", element);
      }
      line("{}{} = {};", mask[first], place(store, piece, first), name);
    }
  }

  std::string printWarpReduce(const Instruction& reduce) {
    const DType dtype = reduce.result.type.dtype;
    const int64_t width = reduce.integers[0];
    std::string total = lanesOf(reduce.operands[0])[0];
    const auto combine = [&](const std::string& other) {
      total = declare(dtype, applyText(dialect_, reduce.op, dtype, Lanes{total, declare(dtype, other)}));
    };
    if (dialect_.hasShuffles) {
      const std::string_view type = byteSize(dtype) < 4 ? "i32" : registerType(dtype);
      for (int64_t distance = width / 2; distance > 0; distance /= 2)
        combine(fmt::format("SHUFFLE(({}){}, {})", type, total, distance));
      return total;
    }
    const std::string exchange = fmt::format("((SHARED {}*)exchange)", memoryType(dtype));
    const auto neighbour = [&](int64_t i) {
      return fmt::format("{}[(thread & {}) + {}]", exchange, -width, i);
    };
    line("{}[thread] = {}; BARRIER();", exchange, total);
    total = declare(dtype, neighbour(0));
    for (int64_t i = 1; i < width; ++i) combine(neighbour(i));
    line("BARRIER();");
    return total;
  }

  void printLoop(const Instruction& loop) {
    const sym::Exprs& indices = loop.indices;
    const std::string name = symbols_[indices[0]] = newName("n");
    if (!loop.integers.empty()) line("#pragma unroll");
    if (contains(loop.body, Kind::Barrier)) line("#pragma unroll 1");
    const std::string_view type = indexType(indices[1]) == "i64" ? "i64" : indexType(indices[2]);
    line("for ({0} {1} = {2}; {1} < {3}; ++{1}) {{", type, name, index(indices[1]), index(indices[2]));
    printNested(loop.body);
    line("}}");
  }

  void printEffect(const Instruction& instruction) {
    const std::vector<Value>& operands = instruction.operands;
    const sym::Exprs& indices = instruction.indices;
    const auto scalar = [&](size_t position) { return lanesOf(operands[position])[0]; };
    switch (instruction.kind) {
      case Kind::Store: printStore(instruction); break;
      case Kind::Scatter: {
        const Lanes mask = maskOf(instruction, 3, operands[1].type.lanes);
        for (size_t lane = 0; lane < mask.size(); ++lane) {
          line("{}{}[{}] = {};", mask[lane], address(operands[0], 0), lanesOf(operands[1])[lane],
               lanesOf(operands[2])[lane]);
        }
        break;
      }
      case Kind::Write:
        for (int lane = 0; lane < operands[0].type.lanes; ++lane)
          line("{} = {};", lanesOf(operands[0])[lane], lanesOf(operands[1])[lane]);
        break;
      case Kind::Let: define(indices[0], newName("n"), scalar(0)); break;
      case Kind::For: printLoop(instruction); break;
      case Kind::If:
        line("if ({}) {{", scalar(0));
        printNested(instruction.body);
        if (!instruction.otherwise.empty()) line("}} else {{");
        printNested(instruction.otherwise);
        line("}}");
        break;
      case Kind::Break: line("if ({}) break;", scalar(0)); break;
      case Kind::Fault: line("if ({}) RECORD_FAULT({});", scalar(0), instruction.integers[0]); break;
      case Kind::Prefetch: line("PREFETCH({});", address(operands[0], indices[0])); break;
      case Kind::Barrier: line("BARRIER();"); break;
      case Kind::AwaitEarlier: line("AWAIT_EARLIER();"); break;
      case Kind::StartCopy:
        line("START_COPY({}, {}, {});", address(operands[0], indices[0]), address(operands[1], indices[1]),
             operands.size() > 2 ? scalar(2) : "true");
        break;
      case Kind::CommitCopies: line("COMMIT_COPIES();"); break;
      case Kind::AwaitCopies: line("AWAIT_COPIES({});", instruction.integers[0]); break;
      case Kind::WarpMix:
        line("WARP_MIX({}, {}, {}, (&{}), (&{}), {});", shortName(operands[2].type.dtype),
             fmt::format("{}", fmt::join(instruction.integers, ", ")),
             operands[1].type.lanes * loop::kWarpThreads / instruction.integers[0], scalar(0), scalar(1),
             address(operands[2], indices[0]));
        break;
      case Kind::WarpProduct:
        line("WARP_PRODUCT({}, {}, (&{}), {}, {});", shortName(operands[1].type.dtype),
             fmt::format("{}", fmt::join(instruction.integers, ", ")), scalar(0),
             address(operands[1], indices[0]), address(operands[2], indices[1]));
        break;
      default: internalError("this instruction needs a result");
    }
  }

  const Dialect& dialect_;
  const loop::Kernel& kernel_;
  std::vector<Lanes> values_;
  std::vector<Pointer> pointers_;
  std::map<sym::Expr, std::string> symbols_;
  std::string text_;
  int depth_ = 1;
  int nameCount_ = 0;
};

}  // namespace

std::string printPrelude(const Dialect& dialect) {
  return fmt::format("{}{}", dialect.prelude, kExpressionHelpers);
}

std::string printKernel(const Dialect& dialect, const loop::Kernel& kernel, const std::string& symbol,
                        int64_t scratchBytes) {
  return Printer(dialect, kernel).print(symbol, scratchBytes);
}

}  // namespace kiln::codegen::gpu
