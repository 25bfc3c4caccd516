#include "kiln/runtime.h"
#include "programs.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;

class CApi : public testing::Test {
 protected:
  void SetUp() override {
    addition().save(folder / "add.so");
    ASSERT_EQ(kiln_model_load((folder / "add.so").c_str(), 2, &model), KILN_OK);
  }
  void TearDown() override { kiln_model_free(model); }

  TemporaryFolder folder;
  kiln_model* model = nullptr;
  std::array<int64_t, 4> values{1, 2, 30, 40};
  int64_t length = 2;
  DLTensor vector{values.data(), {kDLCPU, 0}, 1, {kDLInt, 64, 1}, &length, nullptr, 0};
  std::array<DLTensor, 3> inputs{vector, vector, vector};
  DLManagedTensor* output = nullptr;
};

TEST_F(CApi, DescribesPorts) {
  EXPECT_EQ(kiln_model_input_count(model), 2);
  EXPECT_EQ(kiln_model_output_count(model), 1);
  EXPECT_EQ(kiln_model_input(model, 2), nullptr);
  EXPECT_STREQ(kiln_model_output(model, 0)->name, "sum");
  const kiln_port* port = kiln_model_input(model, 1);
  EXPECT_STREQ(port->name, "b");
  EXPECT_EQ(port->dtype.code, kDLInt);
  EXPECT_EQ(port->dtype.bits, 64);
  ASSERT_EQ(port->ndim, 1);
  EXPECT_EQ(port->shape[0], -1);
  EXPECT_STREQ(port->dimension_names[0], "n");
}

TEST_F(CApi, RunsAndHandsOverOutputs) {
  int64_t stride = 2;
  inputs[1].strides = &stride;
  inputs[1].byte_offset = 8;
  ASSERT_EQ(kiln_model_run(model, inputs.data(), 2, &output, 1), KILN_OK);
  kiln_model_free(std::exchange(model, nullptr));
  const auto* sums = static_cast<const int64_t*>(output->dl_tensor.data);
  EXPECT_EQ(Values(sums, sums + output->dl_tensor.shape[0]), (Values{3, 42}));
  output->deleter(output);
}

TEST_F(CApi, ReportsWrongArguments) {
  const auto errorOf = [&](size_t inputCount, size_t outputCount) {
    EXPECT_EQ(kiln_model_run(model, inputs.data(), inputCount, &output, outputCount), KILN_INPUT_ERROR);
    EXPECT_EQ(output, nullptr);
    inputs.fill(vector);
    return std::string(kiln_last_error());
  };
  EXPECT_THAT(errorOf(3, 1), HasSubstr("got 3 inputs"));
  EXPECT_THAT(errorOf(2, 0), HasSubstr("room for 0 outputs"));
  inputs[1].dtype.lanes = 4;
  EXPECT_THAT(errorOf(2, 1), HasSubstr(R"("b" has an unsupported dtype)"));
  inputs[0].device.device_type = kDLCUDA;
  EXPECT_THAT(errorOf(2, 1), HasSubstr("not in the CPU's memory"));
  inputs[0].data = nullptr;
  EXPECT_THAT(errorOf(2, 1), HasSubstr("has no data"));
  inputs[0].shape = nullptr;
  EXPECT_THAT(errorOf(2, 1), HasSubstr("has no shape"));
  length = -1;
  EXPECT_THAT(errorOf(2, 1), HasSubstr("i64[-1]"));
  EXPECT_EQ(kiln_model_run(nullptr, inputs.data(), 2, &output, 1), KILN_INPUT_ERROR);
}

TEST_F(CApi, ReportsAFailedLoad) {
  kiln_model* other = model;
  EXPECT_EQ(kiln_model_load((folder / "absent.so").c_str(), 0, &other), KILN_ARTIFACT_ERROR);
  EXPECT_EQ(other, nullptr);
  EXPECT_THAT(kiln_last_error(), HasSubstr("absent.so"));
  EXPECT_EQ(kiln_model_load(nullptr, 0, &other), KILN_INPUT_ERROR);
}

}  // namespace
}  // namespace kiln::test
