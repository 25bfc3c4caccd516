#include "codegen/gpu/expressions.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/error.h"
#include "sym/bounds.h"

namespace kiln::codegen::gpu {
namespace {

using ir::Arithmetic;
using Names = std::map<sym::Expr, std::string>;

std::string_view symbolOf(Arithmetic op) {
  switch (op) {
    case Arithmetic::Add: return "+";
    case Arithmetic::Sub: return "-";
    case Arithmetic::Mul: return "*";
    case Arithmetic::Div: return "/";
    case Arithmetic::Rem: return "%";
    case Arithmetic::And: return "&";
    case Arithmetic::Or: return "|";
    case Arithmetic::Xor: return "^";
    case Arithmetic::Equal: return "==";
    case Arithmetic::Less: return "<";
    case Arithmetic::LessEqual: return "<=";
    default: internalError("not an infix operator");
  }
}

std::string applyToFloats(const Dialect& dialect, Arithmetic op, DType dtype,
                          std::span<const std::string> operands) {
  const std::string& x = operands.front();
  const std::string& y = operands.back();
  const auto call = [&](std::string_view name) {
    return fmt::format("{}{}({})", name, dtype == DType::F32 ? dialect.floatSuffix : "",
                       fmt::join(operands, ", "));
  };
  switch (op) {
    case Arithmetic::Neg: return "-" + x;
    case Arithmetic::Abs: return call("fabs");
    case Arithmetic::Round: return call("rint");
    case Arithmetic::Rem: return call("fmod");
    case Arithmetic::Min: return fmt::format("({1} < {0} || {1} != {1}) ? {1} : {0}", x, y);
    case Arithmetic::Max: return fmt::format("({1} > {0} || {1} != {1}) ? {1} : {0}", x, y);
    default:
      return isUnary(op) || isTranscendental(op) ? call(nameOf(exactOf(op)))
                                                 : fmt::format("{} {} {}", x, symbolOf(op), y);
  }
}

/// Signed overflow is undefined in both languages, so what may wrap is done without a sign.
std::string applyToIntegers(Arithmetic op, DType dtype, const std::string& x, const std::string& y) {
  const std::string_view type = registerType(dtype);
  const std::string_view wrapping = byteSize(dtype) == 8 ? "u64" : "u32";
  const int64_t width = 8 * byteSize(dtype);
  std::string negated = fmt::format("({})(0 - ({}){})", type, wrapping, x);
  const std::string tooFar = fmt::format("(u{}){} >= {}", width, y, width);
  switch (op) {
    case Arithmetic::Neg: return negated;
    case Arithmetic::Abs: return isSigned(dtype) ? fmt::format("{0} < 0 ? {1} : {0}", x, negated) : x;
    case Arithmetic::Not: return (dtype == DType::Bool ? "!" : "~") + x;
    case Arithmetic::Add:
    case Arithmetic::Sub:
    case Arithmetic::Mul:
      return fmt::format("({0})(({1}){2} {3} ({1}){4})", type, wrapping, x, symbolOf(op), y);
    case Arithmetic::Div:
    case Arithmetic::Rem: {
      const std::string byMinusOne =
          fmt::format("{} == -1 ? {} : ", y, op == Arithmetic::Div ? negated : "0");
      return fmt::format("{1} == 0 ? 0 : {2}{0} {3} {1}", x, y, isSigned(dtype) ? byMinusOne : "",
                         symbolOf(op));
    }
    case Arithmetic::Min: return fmt::format("{1} < {0} ? {1} : {0}", x, y);
    case Arithmetic::Max: return fmt::format("{1} > {0} ? {1} : {0}", x, y);
    case Arithmetic::ShiftLeft:
      return fmt::format("{} ? 0 : ({})(({}){} << {})", tooFar, type, wrapping, x, y);
    case Arithmetic::ShiftRight:
      return isSigned(dtype) ? fmt::format("{} >> ({} ? {} : {})", x, tooFar, width - 1, y)
                             : fmt::format("{} ? 0 : {} >> {}", tooFar, x, y);
    default: return fmt::format("{} {} {}", x, symbolOf(op), y);
  }
}

std::string saturate(const std::string& value, DType from, DType to) {
  const int bits = 8 * static_cast<int>(byteSize(to)) - (isSigned(to) ? 1 : 0);
  const uint64_t highest = UINT64_MAX >> (64 - bits);
  const double end = std::ldexp(1.0, bits);
  return fmt::format("{0} != {0} ? 0 : {0} <= {1} ? {2} : {0} >= {3} ? {4} : ({5}){0}", value,
                     literal(from, isSigned(to) ? -end : 0, 0),
                     literal(to, 0, isSigned(to) ? static_cast<int64_t>(~highest) : 0), literal(from, end, 0),
                     literal(to, 0, static_cast<int64_t>(highest)), registerType(to));
}

bool isNarrow(const sym::Expr& index) {
  double largest = std::abs(static_cast<double>(index.offset()));
  for (const sym::Term& term : index.terms()) {
    double product = std::abs(static_cast<double>(term.coefficient));
    for (const sym::AtomRef& factor : term.factors) {
      const auto [lowest, highest] = factor->range;
      product *= std::max({-static_cast<double>(lowest), static_cast<double>(highest), 1.0});
    }
    largest += product;
  }
  return largest < INT32_MAX;
}

std::string atomText(const sym::AtomRef& atom, const Names& names) {
  if (atom->isSymbol()) return names.at(sym::Expr(atom));
  const std::string left = indexText(atom->left, names);
  const std::string right = indexText(atom->right, names);
  const int width = isNarrow(atom->left) && isNarrow(atom->right) ? 32 : 64;
  const std::string_view type = indexType(sym::Expr(atom));
  if (atom->kind == sym::Atom::Kind::Min || atom->kind == sym::Atom::Kind::Max) {
    return fmt::format("({0}){1}((i{2})({3}), (i{2})({4}))", type,
                       atom->kind == sym::Atom::Kind::Min ? "min" : "max", width, left, right);
  }
  const bool remainder = atom->kind == sym::Atom::Kind::Mod;
  if (sym::rangeOf(atom->left).lowest >= 0 && sym::rangeOf(atom->right).lowest > 0) {
    return fmt::format("({0})((u{1})({2}) {3} (u{1})({4}))", type, width, left, remainder ? '%' : '/', right);
  }
  return fmt::format("({})floor_{}_i{}({}, {})", type, remainder ? "mod" : "div", width, left, right);
}

}  // namespace

const std::string_view kExpressionHelpers = R"(
#define FLOOR_DIVISION(T) \
  HELPER T floor_div_##T(T a, T b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0)); } \
  HELPER T floor_mod_##T(T a, T b) { return b == 0 ? 0 : a - floor_div_##T(a, b) * b; }
FLOOR_DIVISION(i32)
FLOOR_DIVISION(i64)
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ < 800
HELPER u16 narrow_to_bfloat(f32 x) {
  const u32 bits = bits_of_f32(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#endif
)";

std::string_view registerType(DType dtype) { return dtype == DType::Bool ? "bool" : memoryType(dtype); }

std::string_view memoryType(DType dtype) {
  if (dtype == DType::F16 || dtype == DType::BF16) return "u16";
  return dtype == DType::Bool ? "u8" : shortName(dtype);
}

std::string literal(DType dtype, double real, int64_t integer) {
  if (dtype == DType::F32) {
    const auto narrow = static_cast<float>(real);
    return std::isfinite(narrow) ? fmt::format("({:a}f)", static_cast<double>(narrow))
                                 : fmt::format("f32_of_bits({:#x}u)", std::bit_cast<uint32_t>(narrow));
  }
  if (dtype == DType::F64) {
    return std::isfinite(real) ? fmt::format("({:a})", real)
                               : fmt::format("f64_of_bits({:#x}ul)", std::bit_cast<uint64_t>(real));
  }
  if (std::abs(static_cast<double>(integer)) < INT32_MAX)
    return fmt::format("(({}){})", registerType(dtype), integer);
  return fmt::format("(({}){:#x}ul)", registerType(dtype), static_cast<uint64_t>(integer));
}

std::string applyText(const Dialect& dialect, Arithmetic op, DType dtype,
                      std::span<const std::string> operands) {
  if (op == Arithmetic::Select) return fmt::format("{} ? {} : {}", operands[0], operands[1], operands[2]);
  return isFloat(dtype) ? applyToFloats(dialect, op, dtype, operands)
                        : applyToIntegers(op, dtype, operands.front(), operands.back());
}

std::string castText(const std::string& value, DType from, DType to) {
  if (from == DType::F16) return fmt::format("widen_half({})", value);
  if (to == DType::F16) return fmt::format("narrow_to_half({})", value);
  if (to == DType::BF16) return fmt::format("narrow_to_bfloat({})", value);
  if (to == DType::Bool) return value + " != 0";
  if (isFloat(from) && !isFloat(to)) return saturate(value, from, to);
  return fmt::format("({}){}", registerType(to), value);
}

std::string bitcastText(const std::string& value, DType from, DType to) {
  const auto isNative = [](DType dtype) { return dtype == DType::F32 || dtype == DType::F64; };
  const std::string bits = isNative(from) ? fmt::format("bits_of_{}({})", shortName(from), value) : value;
  return isNative(to) ? fmt::format("{}_of_bits({})", shortName(to), bits)
                      : fmt::format("({}){}", registerType(to), bits);
}

std::string_view indexType(const sym::Expr& index) { return isNarrow(index) ? "i32" : "i64"; }

std::string indexText(const sym::Expr& index, const Names& names) {
  std::vector<std::string> terms;
  for (const sym::Term& term : index.terms()) {
    std::vector<std::string> factors;
    for (const sym::AtomRef& factor : term.factors) factors.push_back(atomText(factor, names));
    if (term.coefficient != 1) factors.push_back(std::to_string(term.coefficient));
    terms.push_back(fmt::format("{}{}", isNarrow(index) ? "" : "(i64)", fmt::join(factors, " * ")));
  }
  if (index.offset() != 0 || terms.empty()) {
    terms.push_back(isNarrow(index.offset()) ? std::to_string(index.offset())
                                             : literal(DType::I64, 0, index.offset()));
  }
  return fmt::format("{}", fmt::join(terms, " + "));
}

}  // namespace kiln::codegen::gpu
