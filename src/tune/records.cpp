#include "tune/records.h"

#include <nlohmann/json.hpp>

#include "support/atomic_file.h"
#include "support/error.h"
#include "support/file_bytes.h"
#include "support/file_kind.h"

namespace kiln::tune {
namespace {

using Json = nlohmann::json;

constexpr const char* kFormat = "tensorkiln-records";
constexpr int64_t kVersion = 1;

Json parseFile(const std::string& path) {
  const auto file = FileBytes::read(path);
  const std::string_view text = file->text();
  // A fault in what is meant as records is shown with its place.
  Json json = Json::parse(text, nullptr, /*allow_exceptions=*/text.find(kFormat) != std::string_view::npos);
  if (!json.is_object() || json["format"] != kFormat) {
    const FileKind kind = kindOfFile(text);
    const bool isNamed = kind != FileKind::Unknown && kind != FileKind::Json;
    throw InputError("{} is not a file of tuning records{}", quote(path),
                     isNamed ? ": " + describe(kind) : "");
  }
  return json;
}

}  // namespace

Records readRecords(const std::string& path) {
  try {
    const Json json = parseFile(path);
    if (const int64_t version = json.at("version"); version != kVersion) {
      throw InputError(
          "the records in {} have version {}, but this TensorKiln reads version {}\n"
          "  hint: use the TensorKiln that wrote them, or tune into a new file",
          quote(path), version, kVersion);
    }
    Records records;
    json.at("cpu").get_to(records.cpu);
    json.at("threads").get_to(records.threads);
    json.at("chosen").get_to(records.chosen);
    json.at("tried").get_to(records.tried);
    return records;
  } catch (const Json::exception& error) {
    throw InputError("the records in {} are damaged: {}", quote(path), error.what());
  }
}

void writeRecords(const std::string& path, const Records& records) {
  const nlohmann::ordered_json json{{"format", kFormat},        {"version", kVersion},
                                    {"cpu", records.cpu},       {"threads", records.threads},
                                    {"chosen", records.chosen}, {"tried", records.tried}};
  // Keys hold the names of dimensions, which need not be UTF-8.
  writeFileAtomically(path, json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace kiln::tune
