#pragma once

#include "loop/builder.h"

// Functions written out in plain arithmetic, so that they vectorise and give the same bits on every target.

namespace kiln::loop {

/// The commonest functions of float32. Other transcendental functions call the C library lane by lane.
bool hasVectorFormula(Arithmetic op, DType dtype);
/// Within a few units in the last place, but for the fast forms.
Value vectorFormula(Builder& builder, Arithmetic op, Value x);

Value widenBfloat(Builder& builder, Value x);
Value narrowToBfloat(Builder& builder, Value x);
/// float64 to float32, keeping in the last bit whether anything was lost, so that rounding the result
/// again to 16 bits is the same as rounding once.
Value narrowToOdd(Builder& builder, Value x);

}  // namespace kiln::loop
