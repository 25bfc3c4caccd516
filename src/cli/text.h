#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace kiln::cli {

std::string_view trim(std::string_view text);

/// Splits "1, 2," into "1" and "2": items are trimmed, and a separator may end the list.
std::vector<std::string_view> splitList(std::string_view text, char separator = ',');

/// The value, if the whole text is a non-negative decimal number that fits.
std::optional<int64_t> parseSize(std::string_view text);

}  // namespace kiln::cli
