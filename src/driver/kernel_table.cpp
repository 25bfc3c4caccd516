#include "driver/kernel_table.h"

#include <algorithm>

#include "codegen/gpu/nvrtc.h"
#include "codegen/gpu/source.h"
#include "driver/parallel.h"
#include "format/compression.h"
#include "runtime/cuda/driver.h"
#include "support/error.h"

namespace kiln::driver {
namespace {

/// Few enough to keep all cores busy, and enough that starting NVRTC does not show.
constexpr size_t kKernelsPerCudaModule = 3;

std::string symbolOf(size_t number) { return fmt::format("kiln_kernel_{}", number); }

}  // namespace

KernelTable::Variant KernelTable::add(loop::Kernel kernel, const std::string& description,
                                      const sym::Expr& scratchBytes) {
  const int64_t sharedBytes = kernel.thread.isSymbol() ? scratchBytes.offset() : 0;
  KernelNumbers numbers = takeNumbers(kernel);
  std::vector<uint32_t>& alike = alike_[fmt::format("{} {} {}", description, sharedBytes, print(kernel))];
  for (const uint32_t known : alike) {
    const std::vector<KernelNumbers>& variants = entries_[known].variants;
    const size_t position = std::ranges::find(variants, numbers) - variants.begin();
    if (position < variants.size()) return {known, position};
  }
  if (alike.empty() || !entries_[alike.back()].arguments.empty()) {
    alike.push_back(entries_.size());
    entries_.push_back({std::move(kernel), description, sharedBytes});
  }
  std::vector<KernelNumbers>& variants = entries_[alike.back()].variants;
  variants.push_back(std::move(numbers));
  return {alike.back(), variants.size() - 1};
}

const KernelNumbers& KernelTable::argumentsOf(const Variant& variant) {
  Entry& entry = entries_[variant.kernel];
  if (entry.arguments.empty()) entry.arguments = restoreNumbers(entry.kernel, entry.variants);
  return entry.arguments[variant.position];
}

std::string KernelTable::list(std::string_view comment,
                              const std::function<std::string(size_t)>& textOf) const {
  std::string text;
  for (size_t i = 0; i < entries_.size(); ++i)
    text += fmt::format("{} {}: {}\n{}\n", comment, symbolOf(i), quote(entries_[i].description), textOf(i));
  return text;
}

std::vector<codegen::Object> KernelTable::borrow(const KernelTable& other,
                                                 std::span<const codegen::Object> objects,
                                                 const codegen::Target& target) const {
  std::vector<codegen::Object> borrowed(entries_.size());
  // An object exports the symbol of its position.
  for (size_t i = 0; i < std::min(entries_.size(), objects.size()); ++i) {
    if (target.hasAll(objects[i].features) && print(entries_[i].kernel) == print(other.entries_[i].kernel))
      borrowed[i] = objects[i];
  }
  return borrowed;
}

std::vector<codegen::Object> KernelTable::compile(const codegen::Target& target, const Dump& dump,
                                                  format::ProgramT& program,
                                                  std::vector<codegen::Object> borrowed) const {
  for (size_t i = 0; i < entries_.size(); ++i) {
    auto& kernel = program.kernels.emplace_back(std::make_unique<format::KernelT>());
    kernel->symbol = symbolOf(i);
    kernel->description = entries_[i].description;
  }
  if (dump) dump.write("kernels.loop", list("#", [&](size_t i) { return print(entries_[i].kernel); }));
  if (!target.machine.gpu) return compileForCpu(target, dump, std::move(borrowed));
  compileForGpu(target, dump, program);
  return {};
}

std::vector<codegen::Object> KernelTable::compileForCpu(const codegen::Target& target, const Dump& dump,
                                                        std::vector<codegen::Object> objects) const {
  objects.resize(entries_.size());
  forEachInParallel(entries_.size(), [&](size_t i) {
    if (objects[i].bytes.empty())
      objects[i] = compileKernel(entries_[i].kernel, symbolOf(i), target, static_cast<bool>(dump));
  });
  if (dump) dump.write("kernels.ll", list(";", [&](size_t i) { return objects[i].llvmIr; }));
  if (dump) dump.write("kernels.s", list("//", [&](size_t i) { return objects[i].assembly; }));
  return objects;
}

void KernelTable::compileForGpu(const codegen::Target& target, const Dump& dump,
                                format::ProgramT& program) const {
  const bool isCuda = target.device == format::Device::Cuda;
  const codegen::gpu::Dialect& dialect = isCuda ? codegen::gpu::kCuda : codegen::gpu::kOpenCl;
  const auto textOf = [&](size_t i) {
    return printKernel(dialect, entries_[i].kernel, symbolOf(i), entries_[i].sharedBytes);
  };
  if (dump) dump.write(isCuda ? "kernels.cu" : "kernels.cl", printPrelude(dialect) + list("//", textOf));

  const size_t modules = isCuda ? (entries_.size() + kKernelsPerCudaModule - 1) / kKernelsPerCudaModule
                                : std::min<size_t>(entries_.size(), 1);
  program.device_code.resize(modules);
  const codegen::gpu::CudaMachine machine{target.computeCapability,
                                          isCuda ? runtime::cudaDriverVersion() : 0};
  forEachInParallel(modules, [&](size_t module) {
    std::string source = printPrelude(dialect);
    for (size_t i = module; i < entries_.size(); i += modules) source += textOf(i);
    auto compiled = isCuda ? codegen::gpu::compileCuda(source, machine) : codegen::gpu::CudaCode();
    if (dump && isCuda) dump.write(fmt::format("kernels-{}.ptx", module), compiled.ptx);
    auto& code = program.device_code[module] = std::make_unique<format::DeviceCodeT>();
    code->binary = format::compress(compiled.cubin);
    code->text = format::compress(isCuda ? compiled.ptx : source);
    for (size_t i = module; i < entries_.size(); i += modules) {
      format::KernelT& kernel = *program.kernels[i];
      kernel.code = module;
      kernel.threads = sym::extentOf(entries_[i].kernel.thread).offset();
      kernel.shared_bytes = entries_[i].sharedBytes;
      if (!isCuda) continue;
      kernel.overlaps = target.machine.gpu->overlaps;
      kernel.registers = compiled.usage.at(kernel.symbol).registers;
      kernel.spill_bytes = compiled.usage.at(kernel.symbol).spillBytes;
    }
  });
}

}  // namespace kiln::driver
