#include "cli/text.h"

#include <algorithm>
#include <charconv>

namespace kiln::cli {

std::string_view trim(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

std::vector<std::string_view> splitList(std::string_view text, char separator) {
  std::vector<std::string_view> items;
  for (text = trim(text); !text.empty();) {
    const size_t end = std::min(text.find(separator), text.size());
    items.push_back(trim(text.substr(0, end)));
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return items;
}

std::optional<int64_t> parseSize(std::string_view text) {
  int64_t size = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), size);
  if (error != std::errc() || end != text.end() || size < 0) return std::nullopt;
  return size;
}

}  // namespace kiln::cli
