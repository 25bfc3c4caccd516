#pragma once

#include "ir/builder.h"

namespace kiln::ops {

/// Decodes a u8 vector of quantised blocks into float32 of `shape`, whose rows are whole blocks. `format` is
/// one of ONNX's names for the GGUF layouts that have 32 elements in a block, such as "gguf:q4_0".
extern const ir::Op kDecodeBlocks;
ir::Value decodeBlocks(ir::Builder& builder, const ir::Value& bytes, std::string_view format,
                       ir::Shape shape);

}  // namespace kiln::ops
