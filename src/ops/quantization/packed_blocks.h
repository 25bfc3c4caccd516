#pragma once

#include "ir/builder.h"

namespace kiln::ops {

extern const ir::Op kDecodeBlocks, kUnpack;

ir::Value decodeBlocks(ir::Builder& builder, const ir::Value& bytes, std::string_view format,
                       ir::Shape shape);

/// The bits of an element, or nothing if `unpack` has no such format.
std::optional<int64_t> packedBits(std::string_view format);
ir::Value unpack(ir::Builder& builder, const ir::Value& bytes, std::string_view format, ir::Shape shape);

}  // namespace kiln::ops
