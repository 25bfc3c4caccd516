#include "support/error.h"

#include <fmt/format.h>

namespace kiln {

void internalError(std::string_view what, std::source_location where) {
  std::string_view file = where.file_name();
  file.remove_prefix(file.rfind('/') + 1);
  throw InternalError("internal error: {} ({}:{}). This is a bug in TensorKiln; please report it", what, file,
                      where.line());
}

std::string quote(std::string_view text) { return fmt::format("{:?}", text); }

}  // namespace kiln
