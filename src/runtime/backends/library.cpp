#include "runtime/backends/library.h"

#include <cstdlib>
#include <sstream>

#include "support/error.h"

namespace kiln::runtime::backends {

SharedLibrary openLibrary(const char* title, const char* variable, std::vector<std::string> files) {
  if (const char* chosen = std::getenv(variable); chosen != nullptr && *chosen != 0) files = {chosen};
  SharedLibrary library(files);
  if (library) return library;
  throw DeviceError("{} cannot be opened ({})\n  hint: install it, or set {} to its path", title,
                    library.failure(), variable);
}

std::vector<std::string> inCudaToolkit(const std::string& file) {
  std::vector<std::string> files;
  const char* packaged = std::getenv("KILN_PACKAGED_LIBRARIES");
  std::istringstream paths(packaged != nullptr ? packaged : "");
  for (std::string path; std::getline(paths, path);) {
    if (path.ends_with("/" + file)) files.push_back(path);
  }
  const char* variable = std::getenv("CUDA_HOME");
  const std::string toolkit = variable != nullptr ? variable : "/usr/local/cuda";
  files.insert(files.end(), {file, toolkit + "/lib64/" + file, toolkit + "/lib/" + file});
  return files;
}

}  // namespace kiln::runtime::backends
