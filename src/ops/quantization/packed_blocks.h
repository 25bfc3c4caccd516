#pragma once

#include "ir/builder.h"

namespace kiln::ops {

extern const ir::Op kDecodeBlocks;

ir::Value decodeBlocks(ir::Builder& builder, const ir::Value& bytes, std::string_view format,
                       ir::Shape shape);

}  // namespace kiln::ops
