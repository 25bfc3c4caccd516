#pragma once

#include "ir/builder.h"

// Signal processing. Everything here gives float64. A last axis of parts holds a real number if its size is
// 1, and a complex one if it is 2.

namespace kiln::ops {

struct Fourier {
  /// The input is cut or padded with zeros to this length.
  sym::Expr length;
  bool inverse = false;
  /// Whether the signal is real, and its spectrum stops at length / 2.
  bool oneSided = false;
};

extern const ir::Op kRootsOfUnity, kFourierBasis, kCosineWindow, kMelFilters;

/// The discrete Fourier transform of x[..., samples, parts]. fourier.cpp has the method.
ir::Value fourier(ir::Builder& builder, const ir::Value& x, const Fourier& options);
ir::Value cosineWindow(ir::Builder& builder, const sym::Expr& size, const sym::Expr& period, double a,
                       double b, double c);
ir::Value melFilters(ir::Builder& builder, const sym::Expr& bands, const sym::Expr& length,
                     const ir::Value& sampleRate, const ir::Value& lowest, const ir::Value& highest);

}  // namespace kiln::ops
