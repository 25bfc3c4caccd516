#include "codegen/link.h"

#include <lld/Common/Driver.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Path.h>

#include <mutex>
#include <vector>

#include "codegen/llvm_memory.h"
#include "support/error.h"
#include "support/threads.h"

LLD_HAS_DRIVER(elf)

namespace kiln::codegen {
namespace {

constexpr size_t kBytesPerObjectByte = 16;

/// lld reads and writes files only.
class WorkingFolder {
 public:
  WorkingFolder() {
    if (const auto problem = llvm::sys::fs::createUniqueDirectory("tensorkiln", path_)) {
      throw ArtifactError("cannot make a temporary folder for linking (see TMPDIR): {}", problem.message());
    }
  }
  WorkingFolder(const WorkingFolder&) = delete;
  WorkingFolder& operator=(const WorkingFolder&) = delete;
  ~WorkingFolder() { std::ignore = llvm::sys::fs::remove_directories(path_); }

  std::string pathOf(const std::string& name) const { return std::string(path_) + "/" + name; }

  std::string write(const std::string& name, const std::string& bytes) const {
    std::string path = pathOf(name);
    std::error_code problem;
    llvm::raw_fd_ostream file(path, problem);
    if (!problem) {
      file << bytes;
      file.close();
      problem = file.error();
    }
    file.clear_error();
    if (problem) throw ArtifactError("cannot write {}: {}", quote(path), problem.message());
    return path;
  }

 private:
  llvm::SmallString<128> path_;
};

constinit std::mutex linkerState;

/// A child must not inherit the linker half way through another thread's work.
[[gnu::constructor]] void holdLinkerAcrossFork() {
  aroundFork([] { linkerState.lock(); }, [] { linkerState.unlock(); }, [] { linkerState.unlock(); });
}

void runLinker(const std::string& output, const std::vector<std::string>& arguments) {
  std::vector<const char*> command{"ld.lld", "-shared",     "--threads=1", "--no-mmap-output-file",
                                   "-z",     "noexecstack", "-z",          "now",
                                   "-o",     output.c_str()};
  for (const std::string& argument : arguments) command.push_back(argument.c_str());
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  const std::scoped_lock lock(linkerState);
  if (lld::lldMain(command, stream, stream, {{lld::Gnu, &lld::elf::link}}).retCode != 0) {
    throw ArtifactError("cannot link the kernels: {}", messages);
  }
}

}  // namespace

std::string linkLibrary(std::span<const Object> objects, const Target& target) {
  size_t objectBytes = 0;
  for (const Object& object : objects) objectBytes += object.bytes.size();
  expectLlvmToAllocate(kBytesPerObjectByte * objectBytes);
  const WorkingFolder folder;
  const std::string empty = folder.write("empty.o", emptyObject(target).bytes);
  std::vector<std::string> inputs{empty};
  for (const Object& object : objects)
    inputs.push_back(folder.write(fmt::format("{}.o", inputs.size()), object.bytes));

  // Kernels may call the C maths library, and LLVM may call GCC's helpers. An empty stand-in records each
  // dependency, so that the real one need not be here, and no version of it is asked for.
  for (const std::string library : {"libm.so.6", "libgcc_s.so.1"}) {
    inputs.push_back(folder.pathOf(library));
    runLinker(inputs.back(), {"-soname", library, empty});
  }
  const std::string output = folder.pathOf("kernels.so");
  runLinker(output, inputs);
  const auto library = llvm::MemoryBuffer::getFile(output);
  if (!library) throw ArtifactError("cannot read {}: {}", quote(output), library.getError().message());
  return (*library)->getBuffer().str();
}

}  // namespace kiln::codegen
