#include "codegen/llvm_tiles.h"

#include <llvm/IR/IntrinsicsX86.h>
#include <llvm/IR/Module.h>

#include <array>

#include "loop/tile_registers.h"

namespace kiln::codegen {

void emitTileInstruction(llvm::IRBuilderBase& builder, const loop::Instruction& instruction,
                         llvm::ArrayRef<llvm::Value*> memory) {
  constexpr std::array kIntrinsics{llvm::Intrinsic::x86_tilezero, llvm::Intrinsic::x86_tileloadd64,
                                   llvm::Intrinsic::x86_tilestored64, llvm::Intrinsic::x86_tdpbf16ps,
                                   llvm::Intrinsic::x86_tdpbusd};
  llvm::SmallVector<llvm::Value*> operands;
  for (const int64_t tile : std::span(instruction.integers).subspan(1))
    operands.push_back(builder.getInt8(tile));
  operands.append(memory.begin(), memory.end());
  builder.CreateIntrinsic(builder.getVoidTy(), kIntrinsics.at(instruction.integers[0]), operands);
}

void bracketTileUse(llvm::Function& function) {
  // The palette, then from byte 16 each tile's bytes in a row as 16 bits, and from byte 48 its rows.
  std::array<uint8_t, 64> settings{1};
  for (size_t tile = 0; tile < 8; ++tile) {
    settings.at(16 + 2 * tile) = 4 * loop::TileRegisters::kWords;
    settings.at(48 + tile) = loop::TileRegisters::kRows;
  }
  llvm::Constant* contents = llvm::ConstantDataArray::get(function.getContext(), llvm::ArrayRef(settings));
  auto* global =
      llvm::cast<llvm::GlobalVariable>(function.getParent()->getOrInsertGlobal("tiles", contents->getType()));
  global->setInitializer(contents);
  global->setConstant(true);
  global->setLinkage(llvm::GlobalValue::PrivateLinkage);

  llvm::IRBuilder<> b(&function.getEntryBlock(), function.getEntryBlock().getFirstNonPHIOrDbgOrAlloca());
  b.CreateIntrinsic(b.getVoidTy(), llvm::Intrinsic::x86_ldtilecfg, {global});
  for (llvm::BasicBlock& block : function) {
    if (!llvm::isa<llvm::ReturnInst>(block.getTerminator())) continue;
    b.SetInsertPoint(block.getTerminator());
    b.CreateIntrinsic(b.getVoidTy(), llvm::Intrinsic::x86_tilerelease, {});
  }
}

}  // namespace kiln::codegen
