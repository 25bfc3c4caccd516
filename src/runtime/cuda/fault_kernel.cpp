#include "runtime/cuda/fault_kernel.h"

#include <fmt/format.h>

#include "format/kernel_abi.h"

namespace kiln::runtime::cuda {
namespace {

constexpr const char* kFaultSource = R"(
.version 6.0
.target sm_50
.address_size 64

.extern .func __assertfail(.param .b64 p_message, .param .b64 p_file, .param .b32 p_line,
                           .param .b64 p_function, .param .b64 p_character_bytes);
.global .b8 message[] = {{{message}, 0}};
.global .b8 place[] = {{{place}, 0}};

.visible .entry kiln_check_fault(.param .u64 p_word)
{{
  .reg .pred %test;
  .reg .b32 %fault;
  .reg .b64 %word, %message, %place;
  .param .b64 a_message;
  .param .b64 a_file;
  .param .b32 a_line;
  .param .b64 a_function;
  .param .b64 a_character_bytes;

  ld.param.u64 %word, [p_word];
  ld.volatile.u32 %fault, [%word];
  setp.eq.s32 %test, %fault, {none};
  @%test ret;
  cvta.global.u64 %message, message;
  cvta.global.u64 %place, place;
  st.param.b64 [a_message], %message;
  st.param.b64 [a_file], %place;
  st.param.b32 [a_line], 0;
  st.param.b64 [a_function], %place;
  st.param.b64 [a_character_bytes], 1;
  call.uni __assertfail, (a_message, a_file, a_line, a_function, a_character_bytes);
  ret;
}}
)";

/// PTX has no strings.
std::string initialiserOf(std::string_view text) {
  return fmt::format("{}", fmt::join(std::vector<int>(text.begin(), text.end()), ", "));
}

}  // namespace

void addFaultCheck(const Context& context, Batch& batch, Address faultWord) {
  static const std::string kText = fmt::format(
      fmt::runtime(kFaultSource), fmt::arg("none", format::kNoDeviceFault),
      fmt::arg("place", initialiserOf("TensorKiln")),
      fmt::arg("message",
               initialiserOf("indices are in range; a run outside the CUDA graph says which is not")));
  batch.words.push_back(faultWord);
  batch.launches.push_back(
      {&context.ownKernel(kText.c_str(), "kiln_check_fault", 1), 1, 0, batch.words.size(), 0});
}

}  // namespace kiln::runtime::cuda
