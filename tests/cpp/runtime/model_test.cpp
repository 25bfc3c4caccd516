#include <sys/wait.h>

#include <cstring>
#include <numeric>
#include <thread>

#include "programs.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace kiln::test {
namespace {

using runtime::Model;

Values add(const Model& model, const Tensor& a, const Tensor& b) {
  return model.run(std::vector{a, b}).at(0).toIntegers();
}

bool addsCorrectly(const Model& model, int64_t length) {
  Values a(length);
  Values expected(length);
  std::iota(a.begin(), a.end(), 0);
  std::iota(expected.begin(), expected.end(), length);
  return add(model, vectorOf(a), vectorOf(Values(length, length))) == expected;
}

TEST(Model, RunsAnyLengthOnAnyNumberOfThreads) {
  for (const int threads : {0, 1, 2, 5}) {
    const Model model(addition(), {.threads = threads});
    for (const int64_t length : {0, 1, 2, 7, 1000, 300'001, 3}) EXPECT_TRUE(addsCorrectly(model, length));
  }
  EXPECT_THAT([] { Model(addition(), {.threads = -1}); }, fails<InputError>("number of threads"));
}

TEST(Model, TakesStridedAndUnalignedInputs) {
  const Model model(addition());
  const Tensor values = vectorOf({1, 2, 3});
  alignas(8) std::array<std::byte, 25> shifted{};
  std::memcpy(&shifted[1], values.data(), 24);
  EXPECT_EQ(add(model, values.view({3}, {-1}, 2), values.view({3}, {0})), (Values{4, 3, 2}));
  EXPECT_EQ(add(model, Tensor(DType::I64, {3}, &shifted[1], nullptr), values), (Values{2, 4, 6}));
}

TEST(Model, ShowsWhatItExpected) {
  const Model model(addition());
  const Tensor two = vectorOf({1, 2});
  const auto runWith = [&](const std::map<std::string, Tensor>& inputs) {
    return [&, inputs] { model.run(inputs); };
  };
  EXPECT_THAT(runWith({{"a", two}}),
              fails<InputError>(R"("b" is missing; the model takes "a": i64[n], "b": i64[n])"));
  EXPECT_THAT(runWith({{"a", two}, {"b", two}, {"c", two}}), fails<InputError>(R"(there is no input "c")"));
  EXPECT_THAT(runWith({{"a", two}, {"b", Tensor::allocate(DType::F64, {2})}}),
              fails<InputError>(R"(input "b" is f64[2], but the model expects i64[n])"));
  EXPECT_THAT(runWith({{"a", two.view({1, 2}, {})}, {"b", two}}), fails<InputError>("i64[1, 2]"));
  EXPECT_THAT(
      runWith({{"a", two}, {"b", vectorOf({1})}}),
      fails<InputError>(R"("n" must have one size, but it is 2 on axis 0 of "a", 1 on axis 0 of "b")"));
  EXPECT_THAT([&] { model.run(std::vector{two}); }, fails<InputError>("got 1 input, but the model takes"));
}

TEST(Model, GivesOutputsAwayAndReusesThoseThatComeBack) {
  auto model = std::make_unique<Model>(addition());
  const auto doubled = [&](int64_t value) { return model->run(std::vector(2, vectorOf({value}))).at(0); };
  const std::byte* returned = doubled(1).data();
  const Tensor kept = doubled(2);
  EXPECT_EQ(kept.data(), returned);
  doubled(3);
  model.reset();
  EXPECT_EQ(kept.toIntegers(), Values{4});
}

TEST(Model, RecordsEachLaunch) {
  const Model model(addition());
  runtime::Profile profile;
  model.run(std::vector(2, vectorOf({1, 2, 3})), &profile);
  ASSERT_EQ(profile.size(), 1);
  EXPECT_EQ(profile[0].description, "the kernel add");
  EXPECT_EQ(profile[0].nodes[0], "the sum");
  EXPECT_EQ((Values{profile[0].tasks, profile[0].flops, profile[0].bytes}), (Values{3, 3, 24}));
}

TEST(Model, RefusesCodeThatThisMachineCannotRun) {
  Assembler assembler;
  const auto load = [&] { Model{link(assembler)}; };
  assembler.launch("absent", {}, {}, 0);
  EXPECT_THAT(load, fails<ArtifactError>(R"(lacks the kernel "absent")"));
  assembler.program.target->features = {"telepathy"};
  EXPECT_THAT(load, fails<ArtifactError>(R"(features that this machine lacks: "telepathy")"));
  assembler.program.target->architecture = "vax";
  EXPECT_THAT(load, fails<ArtifactError>(R"(architecture "vax")"));
  EXPECT_THAT([] { Model(ArtifactWriter(Assembler().program, {}, "").finish()); },
              fails<ArtifactError>("cannot load the code"));
}

TEST(Model, LoadsTheNewCodeWhenItsFileIsReplaced) {
  const TemporaryFolder folder;
  Assembler assembler;
  const uint32_t result = assembler.allocate(assembler.size(8));
  assembler.launch("stamp", {{result, 0}}, {}, assembler.size(1));
  assembler.output("stamp", DType::I64, {}, result);
  std::vector<Model> models;
  for (int i = 0; i < 10; ++i) {
    link(assembler, {}, i % 2 == 0 ? KERNELS_1 : KERNELS_2).save(folder / "model.so");
    models.push_back(Model::load(folder / "model.so"));
  }
  for (int i = 0; i < 10; ++i)
    EXPECT_EQ(models[i].run(std::vector<Tensor>{})[0].toIntegers(), Values{1 + i % 2});
}

TEST(Model, LeavesNoDescriptorOrMappingBehind) {
  const auto resources = [] {
    const std::string maps = readFile("/proc/self/maps");
    return std::pair(maps.find("memfd:kiln"),
                     std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}));
  };
  const auto before = resources();
  for (int i = 0; i < 20; ++i) EXPECT_TRUE(addsCorrectly(Model(addition()), 10));
  EXPECT_EQ(resources(), before);
}

TEST(Model, ServesManyThreadsAtOnce) {
  const Model model(addition(), {.threads = 2});
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&, caller] {
      for (int run = 0; run < 300; ++run) ASSERT_TRUE(addsCorrectly(model, 100 * caller + run));
    });
  }
}

TEST(Model, WorksInAChildForkedWhileItRuns) {
  const Model model(addition(), {.threads = 2});
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) ASSERT_TRUE(addsCorrectly(model, 100));
  });
  for (int i = 0; i < 10; ++i) {
    const pid_t child = fork();
    if (child == 0) _exit(addsCorrectly(model, 10'000) ? 0 : 1);
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    EXPECT_EQ(status, 0);
  }
}

#ifdef __x86_64__
TEST(Model, IgnoresAndKeepsTheCallersFlushToZero) {
  Assembler assembler;
  const uint32_t count = assembler.size(1000);
  const uint32_t result = assembler.allocate(assembler.size(8000));
  assembler.launch("keepsDenormals", {{result, 0}}, {}, count);
  assembler.output("kept", DType::I64, {{count}}, result);
  const Model model(link(assembler), {.threads = 2});
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
  EXPECT_EQ(model.run(std::vector<Tensor>{})[0].toIntegers(), Values(1000, 1));
  EXPECT_EQ(_MM_GET_FLUSH_ZERO_MODE(), _MM_FLUSH_ZERO_ON);
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_OFF);
}
#endif

}  // namespace
}  // namespace kiln::test
