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

/// [length, 2, 2]: the matrices that multiply a row of parts by each root of unity, and the matrix of the
/// whole transform that is made of them: [inputs, parts, outputs, parts].
extern const ir::Op kRootsOfUnity, kFourierBasis;
/// The discrete Fourier transform of x[..., samples, parts], as a matrix product. Its time and memory grow
/// with the square of the length.
ir::Value fourier(ir::Builder& builder, const ir::Value& x, const Fourier& options);

/// a - b cos(t) + c cos(2t) for t = 2 pi i / period, with i below `size`.
extern const ir::Op kCosineWindow;
ir::Value cosineWindow(ir::Builder& builder, const sym::Expr& size, const sym::Expr& period, double a,
                       double b, double c);

/// Triangular filters [length / 2 + 1, bands] that are evenly spaced on the mel scale. The three values have
/// rank 0 and are in hertz.
extern const ir::Op kMelFilters;
ir::Value melFilters(ir::Builder& builder, const sym::Expr& bands, const sym::Expr& length,
                     const ir::Value& sampleRate, const ir::Value& lowest, const ir::Value& highest);

}  // namespace kiln::ops
