#include "runtime/backends/registry.h"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <filesystem>

#include "runtime/backends/built_in.h"
#include "runtime/lock.h"
#include "support/error.h"
#include "support/shared_library.h"

namespace kiln::runtime {
namespace {

std::map<std::string, const kiln_backend*>& registry() {
  static std::map<std::string, const kiln_backend*> backends{
      {"blas", &backends::kBlas}, {"cublas", &backends::kCublas}, {"cudnn", &backends::kCudnn}};
  return backends;
}

bool isValidName(std::string_view name) {
  return !name.empty() &&
         std::ranges::all_of(name, [](unsigned char c) { return std::isalnum(c) || c == '_'; });
}

void check(const kiln_backend& backend) {
  if (backend.version < 1 || backend.version > KILN_BACKEND_VERSION) {
    throw InputError(
        "a back end is written for version {} of kiln/backend.h, and this TensorKiln has version {}",
        backend.version, KILN_BACKEND_VERSION);
  }
  if (backend.name == nullptr || !isValidName(backend.name))
    throw InputError("a back end needs a name of letters, digits and underscores");
  if (backend.memory != kDLCPU && backend.memory != kDLCUDA)
    throw InputError("the memory of back end {} must be kDLCPU or kDLCUDA", quote(backend.name));
  if (!backend.claims || !backend.compile || !backend.load || !backend.run)
    throw InputError("back end {} lacks one of claims, compile, load and run", quote(backend.name));
}

std::string libraryFor(const std::string& name) { return "libkiln_backend_" + name + ".so"; }

SharedLibrary openBackendLibrary(const std::string& file) {
  const char* variable = std::getenv("KILN_BACKEND_PATH");
  for (std::string_view rest = variable != nullptr ? variable : ""; !rest.empty();) {
    const std::string_view folder = rest.substr(0, rest.find(':'));
    rest.remove_prefix(std::min(rest.size(), folder.size() + 1));
    const std::string path = fmt::format("{}/{}", folder, file);
    if (std::error_code ignored; folder.empty() || !std::filesystem::exists(path, ignored)) continue;
    SharedLibrary library({path});
    if (!library) throw DeviceError("cannot load the back end {}: {}", quote(path), library.failure());
    return library;
  }
  return SharedLibrary({file});
}

const kiln_backend* findInLibrary(const std::string& name) {
  if (!isValidName(name)) return nullptr;
  const SharedLibrary library = openBackendLibrary(libraryFor(name));
  if (!library) return nullptr;
  const auto entry = library.tryFind<decltype(&kiln_backend_entry)>("kiln_backend_entry");
  const kiln_backend* backend = entry != nullptr ? entry() : nullptr;
  if (backend == nullptr) throw DeviceError("{} gives no back end from kiln_backend_entry", libraryFor(name));
  check(*backend);
  if (backend->name != name)
    throw DeviceError("{} holds the back end {}", libraryFor(name), quote(backend->name));
  return backend;
}

bool isBoolean(std::string_view value) { return value == "true" || value == "false"; }

[[noreturn]] void fail(kiln_status status, const std::string& doing, std::string_view why) {
  const std::string message = fmt::format("{}: {}", doing, why.empty() ? "it gave no reason" : why);
  switch (status) {
    case KILN_MODEL_ERROR: throw ModelError(message);
    case KILN_INPUT_ERROR: throw InputError(message);
    case KILN_ARTIFACT_ERROR: throw ArtifactError(message);
    case KILN_DEVICE_ERROR: throw DeviceError(message);
    default: throw InternalError(message);
  }
}

}  // namespace

void registerBackend(const kiln_backend& backend) {
  check(backend);
  const auto lock = lockAgainstFork();
  if (registry().try_emplace(backend.name, &backend).first->second != &backend)
    throw InputError("there is already a back end named {}", quote(backend.name));
}

const kiln_backend* findNativeBackend(const std::string& name) {
  {
    const auto lock = lockAgainstFork();
    if (const auto found = registry().find(name); found != registry().end()) return found->second;
  }
  const kiln_backend* backend = findInLibrary(name);
  const auto lock = lockAgainstFork();
  return backend != nullptr ? registry().try_emplace(name, backend).first->second : nullptr;
}

std::string describeMissingBackend(const std::string& name) {
  return fmt::format(
      "there is no back end named {}\n"
      "  hint: blas, cublas and cudnn are built in. onnxruntime, tensorrt and others written in Python need "
      "the "
      "Python package or its `kiln` command. A native one is libkiln_backend_NAME.so, in a folder of "
      "KILN_BACKEND_PATH",
      quote(name));
}

std::vector<const char*> optionValues(const kiln_backend& backend, const BackendOptions& given) {
  std::vector<const char*> values;
  BackendOptions unknown = given;
  std::string names;
  for (const kiln_option* option = backend.options; option != nullptr && option->name != nullptr; ++option) {
    const auto found = given.find(option->name);
    const char* fallback = option->default_value != nullptr ? option->default_value : "";
    values.push_back(found != given.end() ? found->second.c_str() : fallback);
    if (isBoolean(fallback) && !isBoolean(values.back())) {
      throw InputError("{} of back end {} must be true or false, not {}", option->name, quote(backend.name),
                       quote(values.back()));
    }
    unknown.erase(option->name);
    names += fmt::format("{}{}", names.empty() ? "" : ", ", option->name);
  }
  if (!unknown.empty()) {
    throw InputError("back end {} has no option {}; it has {}", quote(backend.name),
                     quote(unknown.begin()->first), names.empty() ? "none" : names);
  }
  return values;
}

void callBackend(const std::string& doing, kiln_status otherwise,
                 const std::function<kiln_status(kiln_failure*)>& callback) {
  kiln_failure failure{};
  kiln_status status = KILN_OK;
  try {
    status = callback(&failure);
  } catch (const InputError& error) {
    fail(KILN_INPUT_ERROR, doing, error.what());
  } catch (const ArtifactError& error) {
    fail(KILN_ARTIFACT_ERROR, doing, error.what());
  } catch (const std::exception& error) {
    fail(otherwise, doing, error.what());
  } catch (...) {
    fail(otherwise, doing, "it threw something that is no std::exception");
  }
  failure.message[sizeof(failure.message) - 1] = 0;
  if (status != KILN_OK) fail(status, doing, failure.message);
}

}  // namespace kiln::runtime
