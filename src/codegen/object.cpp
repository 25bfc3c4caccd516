#include "codegen/object.h"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include <algorithm>
#include <set>

#include "codegen/features.h"
#include "codegen/llvm_kernel.h"
#include "codegen/llvm_memory.h"
#include "codegen/llvm_target.h"
#include "support/error.h"

namespace kiln::codegen {
namespace {

/// The schedules have already vectorised and unrolled; LLVM's own attempts cost time and undo register tiles.
/// InstCombine is left out because it turns a clamp of two instructions into five.
constexpr const char* kPasses =
    "function(sroa,early-cse,simplifycfg,instsimplify,loop-mssa(licm),early-cse,"
    "simplifycfg)";

/// A generous figure for what LLVM needs for each value of a kernel.
constexpr size_t kBytesPerValue = 4096;

/// With its models of Skylake and Ice Lake, LLVM moves loads so early that the tiles of AVX-512 spill. That
/// costs MobileNetV2 a quarter of its speed, on those CPUs too. Only Sapphire Rapids' model knows AMX.
std::string cpuToTuneFor(const Target& target) {
  const bool isAvx512 = std::ranges::count(target.features, "avx512f") > 0;
  return isAvx512 && target.machine.tiles != schedule::Tiles::Real ? "znver4" : target.cpu;
}

void setAttributes(llvm::Module& module, const Target& target) {
  const std::string width = std::to_string(target.machine.vectorBytes * 8);
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    function.addFnAttr("tune-cpu", cpuToTuneFor(target));
    function.addFnAttr("prefer-vector-width", width);
    function.addFnAttr("min-legal-vector-width", width);
    function.addFnAttr("no-builtins");
    function.setDoesNotThrow();
  }
}

struct Analyses {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraph;
  llvm::ModuleAnalysisManager modules;
};

void optimise(llvm::Module& module, llvm::TargetMachine& machine) {
  const Abandonable<Analyses> analyses;
  auto& [loops, functions, callGraph, modules] = *analyses;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  llvm::ModulePassManager passes;
  if (llvm::Error problem = builder.parsePassPipeline(passes, kPasses))
    internalError(llvm::toString(std::move(problem)));
  passes.run(module, modules);
}

/// Takes each lane that is alone in its 16 bytes out of a masked store, and stores it by itself.
void storeLoneLanes(llvm::IntrinsicInst& store, const llvm::Constant& mask) {
  llvm::Value* value = store.getArgOperand(0);
  const auto* type = llvm::cast<llvm::FixedVectorType>(value->getType());
  llvm::SmallVector<llvm::Constant*> lanes;
  for (unsigned i = 0; i < type->getNumElements(); ++i) lanes.push_back(mask.getAggregateElement(i));
  const auto isStored = [](const llvm::Constant* lane) { return lane->isOneValue(); };
  const size_t group = 128 / type->getScalarSizeInBits();
  llvm::IRBuilder<> builder(&store);
  for (size_t first = 0; first < lanes.size(); first += group) {
    const auto part = llvm::MutableArrayRef(lanes).slice(first, std::min(group, lanes.size() - first));
    if (llvm::count_if(part, isStored) != 1) continue;
    const size_t lane = llvm::find_if(part, isStored) - lanes.begin();
    llvm::Value* address = builder.CreateConstGEP1_64(type->getElementType(), store.getArgOperand(1), lane);
    builder.CreateAlignedStore(builder.CreateExtractElement(value, lane), address, llvm::Align(1));
    lanes[lane] = builder.getFalse();
  }
  store.setArgOperand(2, llvm::ConstantVector::get(lanes));
}

/// For AVX-512, LLVM 22 folds a truncation into a masked store. If the mask is a constant with one lane, it
/// then makes a scalar store of the width before the truncation, which overwrites what follows.
void avoidWidenedStores(llvm::Module& module) {
  for (llvm::Function& function : module) {
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      auto* store = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
      if (store == nullptr || store->getIntrinsicID() != llvm::Intrinsic::masked_store) continue;
      const llvm::Type* type = store->getArgOperand(0)->getType();
      const auto* mask = llvm::dyn_cast<llvm::Constant>(store->getArgOperand(2));
      if (mask != nullptr && type->isIntOrIntVectorTy() && type->getScalarSizeInBits() < 64)
        storeLoneLanes(*store, *mask);
    }
  }
}

std::string emitFile(llvm::Module& module, llvm::TargetMachine& machine, llvm::CodeGenFileType type) {
  llvm::SmallString<0> buffer;
  llvm::raw_svector_ostream stream(buffer);
  const Abandonable<llvm::legacy::PassManager> passes;
  ensure(!machine.addPassesToEmitFile(*passes, stream, nullptr, type), "LLVM cannot write this kind of file");
  passes->run(module);
  return std::string(buffer);
}

struct Workspace {
  Workspace(const std::string& name, const Target& target)
      : machine(createTargetMachine(target)), module(name, context) {
    module.setTargetTriple(machine->getTargetTriple());
    module.setDataLayout(machine->createDataLayout());
  }

  std::unique_ptr<llvm::TargetMachine> machine;
  llvm::LLVMContext context;
  llvm::Module module;
};

}  // namespace

Object compileKernel(const loop::Kernel& kernel, const std::string& symbol, const Target& target,
                     bool withListings) {
  expectLlvmToAllocate(kernel.valueCount * kBytesPerValue);
  const Abandonable<Workspace> workspace(symbol, target);
  llvm::Module& module = workspace->module;
  emitKernel(module, kernel, symbol, target);
  setAttributes(module, target);
  Object object{.features = featuresFor(module, target)};
  workspace->machine =
      createTargetMachine({.architecture = target.architecture, .features = object.features});
  llvm::TargetMachine* machine = workspace->machine.get();

  std::string problems;
  llvm::raw_string_ostream problemStream(problems);
  if (llvm::verifyModule(module, &problemStream)) internalError("invalid LLVM IR: " + problems);
  optimise(module, *machine);
  avoidWidenedStores(module);

  if (withListings) {
    llvm::raw_string_ostream(object.llvmIr) << module;
    object.assembly = emitFile(*llvm::CloneModule(module), *machine, llvm::CodeGenFileType::AssemblyFile);
  }
  object.bytes = emitFile(module, *machine, llvm::CodeGenFileType::ObjectFile);
  return object;
}

std::vector<std::string> featuresOf(std::span<const Object> objects) {
  std::set<std::string> features;
  for (const Object& object : objects) features.insert(object.features.begin(), object.features.end());
  return {features.begin(), features.end()};
}

Object emptyObject(const Target& target) {
  expectLlvmToAllocate();
  const Abandonable<Workspace> workspace("empty", target);
  return {.bytes = emitFile(workspace->module, *workspace->machine, llvm::CodeGenFileType::ObjectFile)};
}

}  // namespace kiln::codegen
