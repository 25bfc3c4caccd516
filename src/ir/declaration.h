#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ir/attributes.h"
#include "ir/value.h"

// The words in which an operator declares what it takes and what passes may assume of it.

namespace kiln::ir {

struct Op;

/// How an operand or an attribute is given. These combine with |.
enum class Use : uint8_t {};
constexpr Use kRequired{0};
/// It may be left out, whichever others are. Attributes of kind Axes that are left out are all the axes.
constexpr Use kOptional{1};
/// The last operand stands for one or more tensors.
constexpr Use kVariadic{2};
/// A number that Python gives for this operand does not take the dtype of the others. Indices are like that.
constexpr Use kOwnDType{4};
constexpr Use operator|(Use a, Use b) { return static_cast<Use>(static_cast<int>(a) | static_cast<int>(b)); }

struct Operand {
  Operand(const char* name, Use use = kRequired, std::optional<double> neutral = {})
      : name(name), use(use), neutral(neutral) {}
  bool is(Use wanted) const { return (use | wanted) == use; }

  std::string_view name;
  Use use;
  /// The number that stands in for an optional operand that is left out before one that is given.
  std::optional<double> neutral;
};

/// The kinds of attribute. A Flag is an integer, and a Size is a list of one size. An Axis and Axes are those
/// of the first operand: they may be given from the end, and a node has them from the start, in rising order.
enum class Takes : uint8_t { Integer, Flag, Axis, Real, Text, DType, Integers, Axes, Size, Sizes };

/// The declaration of an attribute.
struct Parameter {
  Parameter(std::string_view name, Takes kind, Use use = kRequired) : name(name), kind(kind), use(use) {}
  Parameter(std::string_view name, Takes kind, Attribute fallback)
      : name(name), kind(kind), fallback(std::move(fallback)) {}
  /// A text that is one of `choices`, by default the first.
  static Parameter oneOf(std::string_view name, std::vector<std::string_view> choices);

  std::string_view name;
  Takes kind;
  Use use = kRequired;
  /// What the node gets if it is left out.
  std::optional<Attribute> fallback;
  std::vector<std::string_view> choices;
};

/// These combine with |.
enum class Trait : uint16_t {
  None = 0,
  /// Each element follows from the elements at its place in the operands, which broadcast.
  Elementwise = 1 << 0,
  /// Its two operands can change places.
  Commutative = 1 << 1,
  /// It is linear in its first operand, and the others are indices.
  Linear = 1 << 2,
  /// Each element is one of the first operand's, chosen without looking at their values.
  Picks = 1 << 3 | Linear,
  /// It picks, and has no other operand.
  View = 1 << 4 | Picks,
  /// It sums products of its first two operands, so it is linear in each but for a bias.
  Product = 1 << 5,
  /// It combines the elements along its "axes".
  Reduction = 1 << 6,
  /// It combines the elements of each window of its "kernel".
  Pooling = 1 << 7,
  /// A norm of a network, which simplify_inference spells out.
  Norm = 1 << 8,
  /// On 16-bit floats it loses no more than the rounding of its result, and does not overflow early.
  FitsHalves = 1 << 9,
  /// It must see 16-bit floats as they are stored, and not the 32 bits that pass between operators.
  NeedsRounding = 1 << 10,
  /// It is a step of other operators, so Python has no function for it.
  Internal = 1 << 11,
};
constexpr Trait operator|(Trait a, Trait b) {
  return static_cast<Trait>(static_cast<int>(a) | static_cast<int>(b));
}

/// A node has no null inputs. If optional operands are left out before one that is given, this attribute
/// lists their positions. Those that are left out at the end need no mark.
constexpr std::string_view kAbsent = "absent";

/// The operand at a `position` of the declaration, among a node's inputs. Null if it is left out.
const Value& operandAt(std::span<const Value> inputs, const Attributes& attributes, size_t position);

/// Checks a call against the operator's declaration and gives it the form of a node, with the defaults filled
/// in. It takes that form too, or null for the operands that are left out. Throws ModelError.
void conform(const Op& op, Values& inputs, Attributes& attributes);

/// An axis in [0, rank), where a negative one counts from the end. Throws ModelError if there is none such.
int64_t normalizeAxis(int64_t axis, int64_t rank);
/// Normalises each axis and keeps their order. Throws ModelError if one is repeated.
Integers normalizeAxes(const Integers& axes, int64_t rank);
/// first, first + 1, ..., end - 1
Integers axisRange(int64_t first, int64_t end);

}  // namespace kiln::ir
