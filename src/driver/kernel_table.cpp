#include "driver/kernel_table.h"

#include <atomic>
#include <future>

#include "runtime/cpu_count.h"
#include "support/error.h"

namespace kiln::driver {
namespace {

std::string symbolOf(size_t number) { return fmt::format("kiln_kernel_{}", number); }

}  // namespace

uint32_t KernelTable::add(loop::Kernel kernel, const std::string& description) {
  const auto [entry, isNew] = numbers_.try_emplace(description + print(kernel), entries_.size());
  if (isNew) entries_.push_back({std::move(kernel), description});
  return entry->second;
}

std::vector<std::unique_ptr<format::KernelT>> KernelTable::describe() const {
  std::vector<std::unique_ptr<format::KernelT>> kernels;
  for (const Entry& entry : entries_) {
    auto kernel = std::make_unique<format::KernelT>();
    kernel->symbol = symbolOf(kernels.size());
    kernel->description = entry.description;
    kernels.push_back(std::move(kernel));
  }
  return kernels;
}

std::vector<codegen::Object> KernelTable::compile(const codegen::Target& target, const Dump& dump) const {
  const auto writeListing = [&](std::string_view name, std::string_view comment, const auto& textOf) {
    std::string text;
    for (size_t i = 0; dump && i < entries_.size(); ++i) {
      text += fmt::format("{} {}: {}\n{}\n", comment, symbolOf(i), quote(entries_[i].description), textOf(i));
    }
    if (dump) dump.write(name, text);
  };
  writeListing("kernels.loop", "#", [&](size_t i) { return print(entries_[i].kernel); });

  std::vector<codegen::Object> objects(entries_.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < entries_.size(); i = next++) {
      objects[i] = compileKernel(entries_[i].kernel, symbolOf(i), target, static_cast<bool>(dump));
    }
  };
  std::vector<std::future<void>> workers;
  while (workers.size() < std::min<size_t>(runtime::availableCpus(), entries_.size())) {
    workers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  }
  for (std::future<void>& worker : workers) worker.get();

  writeListing("kernels.ll", ";", [&](size_t i) { return objects[i].llvmIr; });
  writeListing("kernels.s", "//", [&](size_t i) { return objects[i].assembly; });
  return objects;
}

}  // namespace kiln::driver
