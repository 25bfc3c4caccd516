#include "codegen/llvm_kernel.h"

#include <llvm/IR/MDBuilder.h>

#include <map>

#include "codegen/llvm_arithmetic.h"
#include "codegen/llvm_dot.h"
#include "codegen/llvm_tiles.h"
#include "support/error.h"
#include "sym/bounds.h"

namespace kiln::codegen {
namespace {

using loop::Instruction;
using Kind = Instruction::Kind;
using llvm::Value;

constexpr llvm::Align kLineAlignment = llvm::Align::Constant<64>();

/// Emits the body of a kernel into a function whose parameters are its buffers, its scratch memory, its
/// sizes and the range of tasks.
class BodyEmitter {
 public:
  BodyEmitter(const loop::Kernel& kernel, llvm::Function& function, const Target& target)
      : target_(target), function_(function), b_(function.getContext()), values_(kernel.valueCount) {
    b_.SetInsertPoint(newBlock("entry"));
    llvm::Argument* argument = function.arg_begin();
    for (const loop::Value& buffer : kernel.buffers) values_[buffer.id] = argument++;
    values_[kernel.scratch.id] = argument++;
    for (const sym::Expr& size : kernel.sizes) indices_[size] = argument++;
    emitTasks(kernel, argument, argument + 1);
    b_.CreateRet(b_.getInt32(0));
    if (usesTiles_) bracketTileUse(function);
  }

 private:
  llvm::BasicBlock* newBlock(const char* name) {
    return llvm::BasicBlock::Create(b_.getContext(), name, &function_);
  }
  llvm::Type* typeOf(loop::Type type) { return registerType(b_.getContext(), type); }
  llvm::Type* memoryType(DType dtype, int lanes) {
    return typeOf({dtype == DType::Bool ? DType::U8 : dtype, lanes});
  }

  Value* emitIndex(const sym::Expr& expr) {
    if (expr.isConstant()) return b_.getInt64(expr.offset());
    if (expr.offset() != 0) return b_.CreateAdd(emitIndex(expr - expr.offset()), b_.getInt64(expr.offset()));
    if (const auto found = indices_.find(expr); found != indices_.end()) return found->second;
    Value* result = expr.asAtom() != nullptr ? emitAtom(*expr.asAtom()) : emitSum(expr);
    return indices_[expr] = result;
  }

  Value* emitSum(const sym::Expr& expr) {
    Value* sum = nullptr;
    for (const sym::Term& term : expr.terms()) {
      Value* product = b_.getInt64(term.coefficient);
      for (const sym::AtomRef& factor : term.factors)
        product = b_.CreateMul(emitIndex(sym::Expr(factor)), product);
      sum = sum == nullptr ? product : b_.CreateAdd(sum, product);
    }
    return sum;
  }

  Value* emitAtom(const sym::Atom& atom) {
    ensure(!atom.isSymbol(), "a kernel uses a symbol outside its scope");
    Value* left = emitIndex(atom.left);
    Value* right = emitIndex(atom.right);
    if (atom.kind == sym::Atom::Kind::Min)
      return b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, left, right);
    if (atom.kind == sym::Atom::Kind::Max)
      return b_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, left, right);
    const bool remainder = atom.kind == sym::Atom::Kind::Mod;
    const auto op = remainder ? ir::Arithmetic::Rem : ir::Arithmetic::Div;
    const sym::Range dividend = sym::rangeOf(atom.left);
    const sym::Range divisor = sym::rangeOf(atom.right);
    if (dividend.lowest >= 0 && divisor.lowest >= 0) {
      llvm::Type* type = b_.getIntNTy(std::max(dividend.highest, divisor.highest) <= INT32_MAX ? 32 : 64);
      Value* result =
          emitApply(b_, op, DType::U64, {b_.CreateTrunc(left, type), b_.CreateTrunc(right, type)});
      return b_.CreateZExt(result, b_.getInt64Ty());
    }
    Value* rest = emitApply(b_, ir::Arithmetic::Rem, DType::I64, {left, right});
    Value* roundedUp = b_.CreateAnd(b_.CreateIsNotNull(rest), b_.CreateIsNeg(b_.CreateXor(rest, right)));
    if (remainder) return b_.CreateSelect(roundedUp, b_.CreateAdd(rest, right), rest);
    return b_.CreateSub(emitApply(b_, op, DType::I64, {left, right}),
                        b_.CreateZExt(roundedUp, b_.getInt64Ty()));
  }

  /// The constant part comes last, so that it becomes a displacement.
  Value* address(const Instruction& instruction) {
    const loop::Value& pointer = instruction.operands[0];
    const sym::Expr& at = instruction.indices[0];
    llvm::Type* element = memoryType(pointer.type.dtype, 1);
    Value* result = values_[pointer.id];
    if (!at.isConstant()) result = b_.CreateGEP(element, result, emitIndex(at - at.offset()));
    return at.offset() == 0 ? result : b_.CreateGEP(element, result, b_.getInt64(at.offset()));
  }

  Value* emitLoad(const Instruction& instruction, llvm::ArrayRef<Value*> operands) {
    const loop::Type type = instruction.result.type;
    llvm::Type* stored = memoryType(type.dtype, type.lanes);
    const llvm::Align alignment(byteSize(type.dtype));
    Value* zero = llvm::Constant::getNullValue(stored);
    Value* value = nullptr;
    if (instruction.kind == Kind::Gather) {
      Value* addresses = b_.CreateGEP(memoryType(type.dtype, 1), operands[0], operands[1]);
      value = b_.CreateMaskedGather(stored, addresses, alignment, operands.size() > 2 ? operands[2] : nullptr,
                                    zero);
    } else if (operands.size() > 1) {
      value = b_.CreateMaskedLoad(stored, address(instruction), alignment, operands[1], zero);
    } else {
      value = b_.CreateAlignedLoad(stored, address(instruction), alignment);
    }
    return type.dtype == DType::Bool ? b_.CreateIsNotNull(value) : value;
  }

  void emitStore(const Instruction& instruction, llvm::ArrayRef<Value*> operands) {
    const size_t position = instruction.kind == Kind::Scatter ? 2 : 1;
    const loop::Type type = instruction.operands[position].type;
    const llvm::Align alignment(byteSize(type.dtype));
    Value* value = operands[position];
    if (type.dtype == DType::Bool) value = b_.CreateZExt(value, memoryType(type.dtype, type.lanes));
    Value* mask = operands.size() > position + 1 ? operands.back() : nullptr;
    if (instruction.kind == Kind::Scatter) {
      b_.CreateMaskedScatter(value, b_.CreateGEP(memoryType(type.dtype, 1), operands[0], operands[1]),
                             alignment, mask);
    } else if (mask != nullptr) {
      b_.CreateMaskedStore(value, address(instruction), alignment, mask);
    } else {
      b_.CreateAlignedStore(value, address(instruction), alignment);
    }
  }

  void emitPrefetch(const Instruction& instruction) {
    Value* read = b_.getInt32(0);
    Value* locality = b_.getInt32(4 - instruction.integers[0]);
    Value* dataCache = b_.getInt32(1);
    b_.CreateIntrinsic(llvm::Intrinsic::prefetch, {b_.getPtrTy()},
                       {address(instruction), read, locality, dataCache});
  }

  llvm::AllocaInst* allocate(llvm::Type* type) {
    llvm::BasicBlock& entry = function_.getEntryBlock();
    llvm::AllocaInst* slot = llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
    slot->setAlignment(kLineAlignment);
    return slot;
  }

  Value* emitShuffle(const Instruction& instruction, llvm::ArrayRef<Value*> operands) {
    if (instruction.integers.size() == 1)
      return b_.CreateExtractElement(operands[0], instruction.integers[0]);
    const llvm::SmallVector<int> lanes(instruction.integers.begin(), instruction.integers.end());
    return b_.CreateShuffleVector(operands[0], operands[1], lanes);
  }

  Value* emitValue(const Instruction& instruction, llvm::ArrayRef<Value*> operands) {
    const loop::Type type = instruction.result.type;
    switch (instruction.kind) {
      case Kind::Constant:
        if (instruction.integers.empty()) return llvm::ConstantFP::get(typeOf(type), instruction.real);
        return llvm::ConstantInt::get(
            typeOf(type),
            llvm::APInt(64, instruction.integers[0]).zextOrTrunc(typeOf(type)->getScalarSizeInBits()));
      case Kind::Index: return emitIndex(instruction.indices[0]);
      case Kind::Iota: return b_.CreateStepVector(typeOf(type));
      case Kind::Broadcast: return b_.CreateVectorSplat(type.lanes, operands[0]);
      case Kind::Apply:
        return emitApply(b_, instruction.op, instruction.operands.back().type.dtype, operands);
      case Kind::MulAdd: return b_.CreateIntrinsic(llvm::Intrinsic::fmuladd, {typeOf(type)}, operands);
      case Kind::Dot:
        return emitDot(b_, target_, instruction.operands[0].type.dtype, operands[0], operands[1],
                       operands[2]);
      case Kind::Cast:
        if (!instruction.integers.empty()) return emitRounding(b_, target_, operands[0]);
        return emitCast(b_, target_, operands[0], instruction.operands[0].type.dtype, type);
      case Kind::Bitcast: return b_.CreateBitCast(operands[0], typeOf(type));
      case Kind::Shuffle: return emitShuffle(instruction, operands);
      case Kind::Any: return b_.CreateOrReduce(operands[0]);
      case Kind::Offset: return address(instruction);
      case Kind::Load:
      case Kind::Gather: return emitLoad(instruction, operands);
      case Kind::Array:
        return allocate(llvm::ArrayType::get(memoryType(type.dtype, 1), instruction.integers[0]));
      case Kind::Variable: return allocate(typeOf(type));
      case Kind::Read: return b_.CreateLoad(typeOf(type), operands[0]);
      default: internalError("this instruction has no result");
    }
  }

  void emitEffect(const Instruction& instruction, llvm::ArrayRef<Value*> operands) {
    switch (instruction.kind) {
      case Kind::Store:
      case Kind::Scatter: emitStore(instruction, operands); break;
      case Kind::Prefetch: emitPrefetch(instruction); break;
      case Kind::Write: b_.CreateStore(operands[1], operands[0]); break;
      case Kind::Let: indices_[instruction.indices[0]] = operands[0]; break;
      case Kind::For: {
        Value* begin = emitIndex(instruction.indices[1]);
        emitLoop(instruction.indices[0], begin, emitIndex(instruction.indices[2]), instruction.body);
        break;
      }
      case Kind::If: emitIf(operands[0], instruction); break;
      case Kind::Break: leaveIf(operands[0], loopExit_); break;
      case Kind::Tile: {
        llvm::SmallVector<Value*, 2> memory(operands);
        if (!memory.empty()) memory.push_back(emitIndex(instruction.indices[0]));
        emitTileInstruction(b_, instruction, memory);
        usesTiles_ = true;
        break;
      }
      case Kind::Fault: {
        llvm::BasicBlock* fault = newBlock("fault");
        llvm::IRBuilder<>(fault).CreateRet(b_.getInt32(instruction.integers[0] + 1));
        leaveIf(operands[0], fault);
        break;
      }
      default: internalError("this instruction needs a result");
    }
  }

  void leaveIf(Value* condition, llvm::BasicBlock* destination) {
    llvm::BasicBlock* next = newBlock("next");
    b_.CreateCondBr(condition, destination, next);
    b_.SetInsertPoint(next);
  }

  void emitBlock(const loop::Block& block) {
    auto outerIndices = indices_;
    for (const Instruction& instruction : block) {
      llvm::SmallVector<Value*, 4> operands;
      for (const loop::Value& operand : instruction.operands) operands.push_back(values_.at(operand.id));
      if (instruction.result) {
        values_[instruction.result.id] = emitValue(instruction, operands);
      } else {
        emitEffect(instruction, operands);
      }
    }
    indices_ = std::move(outerIndices);
  }

  void emitIf(Value* condition, const Instruction& instruction) {
    llvm::BasicBlock* then = newBlock("then");
    llvm::BasicBlock* otherwise = newBlock("else");
    llvm::BasicBlock* done = newBlock("done");
    const bool isRare = !instruction.integers.empty();
    b_.CreateCondBr(condition, then, otherwise,
                    isRare ? llvm::MDBuilder(b_.getContext()).createUnlikelyBranchWeights() : nullptr);
    for (const auto& [start, body] :
         {std::pair(then, &instruction.body), {otherwise, &instruction.otherwise}}) {
      b_.SetInsertPoint(start);
      emitBlock(*body);
      b_.CreateBr(done);
    }
    b_.SetInsertPoint(done);
  }

  /// Tests at the bottom, the form that LLVM's loop passes expect.
  void emitTasks(const loop::Kernel& kernel, Value* first, Value* end) {
    if (kernel.shares == 1) return emitLoop(kernel.task, first, end, kernel.body);
    Value* shares = b_.getInt64(kernel.shares);
    const auto findShares = [&](Value* task) {
      Value* start = b_.CreateMul(task, shares);
      indices_[kernel.firstShare] =
          b_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, b_.CreateSub(first, start), b_.getInt64(0));
      indices_[kernel.endShare] =
          b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, b_.CreateSub(end, start), shares);
    };
    Value* firstTask = b_.CreateUDiv(first, shares);
    emitLoop(kernel.task, firstTask, b_.CreateUDiv(b_.CreateAdd(end, b_.getInt64(kernel.shares - 1)), shares),
             kernel.body, findShares);
  }

  void emitLoop(const sym::Expr& index, Value* begin, Value* end, const loop::Block& body,
                const std::function<void(Value*)>& prologue = {}) {
    llvm::BasicBlock* before = b_.GetInsertBlock();
    llvm::BasicBlock* top = newBlock("loop");
    llvm::BasicBlock* exit = newBlock("exit");
    b_.CreateCondBr(b_.CreateICmpSLT(begin, end), top, exit);
    b_.SetInsertPoint(top);
    llvm::PHINode* counter = b_.CreatePHI(b_.getInt64Ty(), 2, index.asAtom()->name);
    counter->addIncoming(begin, before);
    indices_[index] = counter;
    if (prologue) prologue(counter);
    llvm::BasicBlock* outerExit = std::exchange(loopExit_, exit);
    emitBlock(body);
    loopExit_ = outerExit;
    indices_.erase(index);
    Value* next = b_.CreateNSWAdd(counter, b_.getInt64(1));
    counter->addIncoming(next, b_.GetInsertBlock());
    b_.CreateCondBr(b_.CreateICmpNE(next, end), top, exit);
    exit->moveAfter(b_.GetInsertBlock());
    b_.SetInsertPoint(exit);
  }

  const Target& target_;
  llvm::Function& function_;
  llvm::IRBuilder<> b_;
  std::vector<Value*> values_;
  /// The symbols in scope, and the expressions already computed from them.
  std::map<sym::Expr, Value*> indices_;
  llvm::BasicBlock* loopExit_ = nullptr;
  bool usesTiles_ = false;
};

/// A function of its own, because only parameters can be declared not to alias.
llvm::Function* emitBody(llvm::Module& module, const loop::Kernel& kernel, const std::string& symbol,
                         const Target& target) {
  llvm::IRBuilder<> b(module.getContext());
  const size_t pointers = kernel.buffers.size() + 1;
  std::vector<llvm::Type*> parameters(pointers, b.getPtrTy());
  parameters.resize(pointers + kernel.sizes.size() + 2, b.getInt64Ty());
  auto* function = llvm::Function::Create(llvm::FunctionType::get(b.getInt32Ty(), parameters, false),
                                          llvm::Function::InternalLinkage, symbol + "_body", module);
  for (size_t i = 0; i < pointers; ++i) function->addParamAttr(i, llvm::Attribute::NoAlias);
  const BodyEmitter emitter(kernel, *function, target);
  return function;
}

}  // namespace

void emitKernel(llvm::Module& module, const loop::Kernel& kernel, const std::string& symbol,
                const Target& target) {
  llvm::IRBuilder<> b(module.getContext());
  llvm::Type* pointer = b.getPtrTy();
  llvm::Type* integer = b.getInt64Ty();
  auto* entry = llvm::Function::Create(
      llvm::FunctionType::get(b.getInt32Ty(), {pointer, pointer, integer, integer, pointer}, false),
      llvm::Function::ExternalLinkage, symbol, module);
  b.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "entry", entry));
  std::vector<Value*> arguments;
  const auto unpack = [&](llvm::Type* type, Value* array, size_t count) {
    for (size_t i = 0; i < count; ++i)
      arguments.push_back(b.CreateLoad(type, b.CreateConstGEP1_64(type, array, i)));
  };
  unpack(pointer, entry->getArg(0), kernel.buffers.size());
  arguments.push_back(entry->getArg(4));
  unpack(integer, entry->getArg(1), kernel.sizes.size());
  arguments.insert(arguments.end(), {entry->getArg(2), entry->getArg(3)});
  b.CreateRet(b.CreateCall(emitBody(module, kernel, symbol, target), arguments));
}

}  // namespace kiln::codegen
