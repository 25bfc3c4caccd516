#include "frontend/onnx/wire.h"

#include <gtest/gtest.h>
#include <sys/mman.h>

#include <protozero/pbf_writer.hpp>

#include "frontend/onnx/model_reader.h"
#include "frontend/onnx/tensor_reader.h"

namespace kiln::frontend::onnx {
namespace {

Tensor readTensor(const std::string& message) {
  return TensorReader(nullptr, std::nullopt).read({.message = message});
}

TEST(Wire, RepeatedFieldsMayBePackedOrNot) {
  std::string message;
  protozero::pbf_writer tensor(message);
  const std::vector<int64_t> sizes{1, 1};
  const std::vector<float> values{2, 3};
  tensor.add_packed_int64(1, sizes.begin(), sizes.end());
  tensor.add_int64(1, 3);
  tensor.add_int32(2, 1);
  tensor.add_float(4, 1);
  tensor.add_packed_float(4, values.begin(), values.end());
  EXPECT_EQ(readTensor(message).typeString(), "f32[1, 1, 3]");
  EXPECT_EQ(readTensor(message).toFloats(), (std::vector<double>{1, 2, 3}));
}

TEST(Wire, RawDataIsNotCopied) {
  std::string message;
  protozero::pbf_writer tensor(message);
  tensor.add_int32(2, 1);
  tensor.add_bytes(9, "abcd");
  EXPECT_EQ(static_cast<const void*>(readTensor(message).data()), &message[message.find("abcd")]);
}

TEST(Wire, AFieldMayBeLongerThanFourGigabytes) {
  constexpr size_t kLength = (size_t{1} << 32) + 5;
  std::string header = "\x0a";
  protozero::add_varint_to_buffer(&header, kLength);
  const size_t size = header.size() + kLength;
  // Only the first page is ever touched.
  void* memory =
      mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  header.copy(static_cast<char*>(memory), header.size());
  Fields field({static_cast<const char*>(memory), size});
  EXPECT_TRUE(field.next());
  EXPECT_EQ(field.bytes().size(), kLength);
  EXPECT_FALSE(field.next());
  munmap(memory, size);
}

std::string wrap(uint32_t number, const std::string& content) {
  std::string message;
  protozero::pbf_writer(message).add_message(number, content);
  return message;
}

TEST(Wire, NestingIsLimited) {
  const auto modelWith = [](int depth) {
    std::string graph;
    for (int i = 0; i < depth; ++i) graph = wrap(1, wrap(5, wrap(6, graph)));
    return wrap(7, graph) + wrap(8, "");
  };
  EXPECT_NO_THROW(readModel(modelWith(kMaxNesting)));
  EXPECT_THROW(readModel(modelWith(5000)), ModelError);
}

}  // namespace
}  // namespace kiln::frontend::onnx
