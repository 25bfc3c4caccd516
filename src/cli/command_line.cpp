#include "cli/command_line.h"

#include <CLI/CLI.hpp>
#include <cstdio>
#include <system_error>

#include "cli/commands.h"
#include "kiln/runtime.h"
#include "runtime/team.h"
#include "support/descriptor.h"
#include "support/protected_files.h"
#include "support/signals.h"

namespace kiln::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kUsage = 2;
constexpr const char* kModelHelp = "An ONNX, text, .pt2 or .pt file, or a folder or hub name of transformers";

struct Program : CLI::App {
  using App::App;
  const PythonHost* python = nullptr;
};

/// Adds a subcommand that calls `action` with the arguments that its options fill in.
template <typename Arguments>
std::pair<CLI::App&, Arguments&> addCommand(Program& app, const std::string& name, const std::string& help,
                                            void (*action)(const Arguments&)) {
  const auto arguments = std::make_shared<Arguments>();
  arguments->python = app.python;
  CLI::App* command = app.add_subcommand(name, help);
  command->callback([=] { action(*arguments); });
  command->add_flag("--json", arguments->json, "Print the report as JSON");
  return {*command, *arguments};
}

void addRepeatable(CLI::App& command, const std::string& name, const std::string& form,
                   std::vector<std::string>& values, const std::string& help) {
  command.add_option(name, values, help + "; may be repeated")->type_name(form)->allow_extra_args(false);
}

void addThreads(CLI::App& command, int& threads) {
  command.add_option("--threads", threads, "The threads to use (default: one per available core)")
      ->check(CLI::Range(1, runtime::kMaxThreads));
}

void addDevice(CLI::App& command, int& device) {
  command.add_option("--device", device, "Which CUDA or OpenCL device runs a GPU's artifact")
      ->check(CLI::Range(0, INT32_MAX).description(""))
      ->capture_default_str();
}

void addShapes(CLI::App& command, std::vector<std::string>& shapes) {
  addRepeatable(command, "--shape", "NAME=SIZES", shapes,
                "An input's shape, as in input=batch,3,224,224, or a named size, as in batch=8");
}

void addInputs(CLI::App& command, std::vector<std::string>& inputs) {
  addRepeatable(command, "-i,--input", "[NAME=]VALUE", inputs,
                "A .npy or .npz file, or numbers, as in rate=16000 or scales=0.6,1 (default: random)");
}

void addBuildOptions(CLI::App& command, BuildArguments& arguments) {
  command
      .add_option("--target", arguments.target,
                  "cpu, cpu:any, cpu:x86-64-v3, cpu:aarch64, cpu:<LLVM CPU name>, cuda, cuda:sm_90 or opencl")
      ->capture_default_str();
  addShapes(command, arguments.shapes);
  addRepeatable(command, "--offload", "NAME[:OPTION=VALUE,...]", arguments.offloads,
                "Give an external back end the nodes that it claims");
  command.add_option("--opt-level", arguments.optLevel, "0 keeps the graph as imported")
      ->check(CLI::Range(0, 4))
      ->capture_default_str();
  command
      .add_option("--precision", arguments.precision,
                  "The accuracy of products: as float32, TF32 or bfloat16")
      ->check(CLI::IsMember({"highest", "high", "medium"}))
      ->capture_default_str();
  command.add_option("--weights", arguments.weights, "Quantise the weights of products and lookups")
      ->check(CLI::IsMember({"int4", "int8"}));
}

void addPassOptions(CLI::App& command, PassArguments& arguments, const std::string& help) {
  addRepeatable(command, "--passes", "A,B", arguments.passes, help);
  command.add_flag("--time-passes", arguments.timePasses, "Show how long each pass takes");
  command.add_flag("--print-after-each", arguments.printAfterEach, "Show the module after each pass");
}

void addSubject(CLI::App& command, SubjectArguments& arguments) {
  command.add_option("MODEL", arguments.model, "An artifact, or a model to compile first")->required();
  addBuildOptions(command, arguments);
  command.add_option("--records", arguments.records, "Use what kiln tune has found")->type_name("FILE");
  for (const char* name : {"--target", "--offload", "--opt-level", "--precision", "--weights", "--records"}) {
    command.get_option(name)
        ->group("For a model that is not compiled yet")
        ->each([&arguments, name](const auto&) { arguments.optionForModels = name; });
  }
}

void addLevel(CLI::App& command, std::string& level) {
  command.add_option("--level", level,
                     "Force a level of cpu:any, such as avx2 (default: this machine's best)");
}

void addExecutionOptions(CLI::App& command, ExecutionArguments& arguments) {
  addInputs(command, arguments.inputs);
  command.add_option("--seed", arguments.seed, "The seed of random inputs and random operators")
      ->check(CLI::Range(int64_t{0}, int64_t{INT64_MAX}).description(""));
  addThreads(command, arguments.threads);
  addDevice(command, arguments.device);
  addLevel(command, arguments.level);
}

void addCompile(Program& app) {
  auto [command, arguments] = addCommand(app, "compile", "Compile a model into an artifact", compile);
  command.add_option("MODEL", arguments.model, kModelHelp)->required();
  command.add_option("-o,--output", arguments.output, "The artifact (default: the model's name, with .so)")
      ->type_name("FILE");
  addBuildOptions(command, arguments);
  addPassOptions(command, arguments, "Passes to switch on");
  addRepeatable(command, "--disable-passes", "A,B", arguments.disabledPasses, "Passes to switch off");
  command.add_option("--records", arguments.records, "Use what kiln tune has found")->type_name("FILE");
  addRepeatable(command, "--state", "INPUT=OUTPUT", arguments.state,
                "Feed an input what an output was in the run before");
  command.add_option("--dump", arguments.dumpDirectory, "Write graph IR, loop IR, LLVM IR and assembly here")
      ->type_name("DIR");
}

void addOpt(Program& app) {
  auto [command, arguments] = addCommand(app, "opt", "Run passes on a model and write its text form", opt);
  command.add_option("MODEL", arguments.model, kModelHelp);
  command.add_option("-o,--output", arguments.output, "The text file (default: standard output)")
      ->type_name("FILE");
  addPassOptions(command, arguments, "The passes to run, each as NAME or NAME:OPTION=VALUE");
  addShapes(command, arguments.shapes);
  command.add_flag("--abridged", arguments.abridged, "Leave out the data of large constants");
  command.add_flag("--list", arguments.list, "List the passes and their options");
}

void addQuantize(Program& app) {
  auto [command, arguments] =
      addCommand(app, "quantize", "Make an int8 or int4 model from a float one", quantize);
  command.add_option("MODEL", arguments.model, kModelHelp)->required();
  command
      .add_option("SAMPLES,--samples", arguments.samples,
                  "Typical inputs: .npy or .npz files, each with one sample or a stack of them")
      ->type_name("FILE");
  command
      .add_option("--weights", arguments.weights,
                  "Quantise only the weights, in blocks, which needs no samples")
      ->check(CLI::IsMember({"int4", "int8"}));
  command
      .add_option(
          "-o,--output", arguments.output,
          "A .onnx file, or else the text form (default: the model's name, with .int8.kiln or .int4.kiln)")
      ->type_name("FILE");
  command
      .add_option("--tolerance", arguments.tolerance,
                  "Keep layers in float until the error is at most this fraction of the largest value")
      ->check(CLI::NonNegativeNumber.description(""));
  addShapes(command, arguments.shapes);
}

void addTune(Program& app) {
  auto [command, arguments] =
      addCommand(app, "tune", "Find a model's fastest kernels by timing them", tuneModel);
  command.add_option("MODEL", arguments.model, kModelHelp)->required();
  command
      .add_option("-o,--output", arguments.output,
                  "The records to write or resume (default: the model's name, with .records.json)")
      ->type_name("FILE");
  command.add_option("--budget", arguments.budget, "How long it may take, as in 60s, 5m or 1h")
      ->type_name("TIME")
      ->capture_default_str();
  addBuildOptions(command, arguments);
  addInputs(command, arguments.inputs);
  addThreads(command, arguments.threads);
}

void addRun(Program& app) {
  auto [command, arguments] = addCommand(app, "run", "Run a model once", run);
  addSubject(command, arguments);
  addExecutionOptions(command, arguments);
  command.add_option("-o,--output", arguments.output, "Save the outputs as .npz, or a single one as .npy")
      ->type_name("FILE");
}

void addGenerate(Program& app) {
  auto [command, arguments] =
      addCommand(app, "generate", "Generate text with a language or speech model", generate);
  command.add_option("ARTIFACT", arguments.artifact, "A compiled model of transformers")->required();
  command
      .add_option("PROMPT", arguments.prompt, "A message, - for standard input, or a WAV file for Whisper")
      ->required();
  command.add_option("-n,--max-new-tokens", arguments.maxNewTokens,
                     "The most tokens (default: the model's limit)");
  command.add_option("--system", arguments.system, "A system message");
  command.add_flag("--raw", arguments.raw, "Go on from the prompt, without the chat template")
      ->excludes("--system");
  command.add_option("--temperature", arguments.temperature, "Sample (default: take the likeliest token)");
  command.add_option("--top-k", arguments.topK, "Sample among this many of the likeliest tokens");
  command.add_option("--top-p", arguments.topP, "Sample among the likeliest tokens, up to this probability");
  command.add_option("--seed", arguments.seed, "Make sampling repeatable");
  command.add_option("--repetition-penalty", arguments.repetitionPenalty, "In place of the model's own");
  addRepeatable(command, "--stop", "TOKEN", arguments.stopTokens,
                "Stop here, and not at the model's own tokens");
  command.add_flag("--prompt-lookup", arguments.promptLookup,
                   "Guess tokens from earlier ones, to check in one run");
  command.add_option("--language", arguments.language, "What Whisper hears, such as de (default: detected)");
  command.add_option("--task", arguments.task, "What Whisper does")
      ->check(CLI::IsMember({"transcribe", "translate"}));
  addThreads(command, arguments.threads);
  addDevice(command, arguments.device);
}

void addBench(Program& app) {
  auto [command, arguments] = addCommand(app, "bench", "Measure a model's latency", bench);
  addSubject(command, arguments);
  addExecutionOptions(command, arguments);
  command.add_option("--runs", arguments.runs, "The runs to time (default: about two seconds' worth)")
      ->check(CLI::Range(1, 1'000'000));
  command.add_flag("--profile", arguments.profile, "Also time each launch");
  command.add_option("--trace", arguments.trace, "Write one run's launches for Perfetto")->type_name("FILE");
}

void addInspect(Program& app) {
  auto [command, arguments] =
      addCommand(app, "inspect", "Describe a model without running its code", inspect);
  addSubject(command, arguments);
  addLevel(command, arguments.level);
  command.get_option("--shape")->each(
      [&given = arguments.optionForModels](const auto&) { given = "--shape"; });
  const auto setPage = [&page = arguments.page](const std::string& path) { page = path; };
  command
      .add_option_function<std::string>(
          "--html", setPage,
          "Write a page with the graph and the memory plan (default: the model's name, with .html)")
      ->type_name("[FILE]")
      ->expected(0, 1)
      ->excludes("--json");
  command.add_option("--profile", arguments.profile, "Add what kiln bench --profile --json has written")
      ->type_name("FILE")
      ->needs("--html");
}

void addVerify(Program& app) {
  auto [command, arguments] = addCommand(app, "verify", "Check an artifact's checksums and results", verify);
  command.add_option("ARTIFACT", arguments.model, "A compiled model")->required();
  addShapes(command, arguments.shapes);
  addExecutionOptions(command, arguments);
  CLI::Option* model =
      command
          .add_option("MODEL", arguments.reference, "The model to compare with, on the reference evaluator")
          ->check([](const std::string& path) { return path.empty() ? "the path is empty" : ""; });
  command
      .add_option("--tolerance", arguments.tolerance, "The largest error, as a fraction of the largest value")
      ->check(CLI::NonNegativeNumber.description(""));
  // Without a model they would be ignored, and success would seem to say that the results are right.
  for (const char* name : {"--input", "--shape", "--seed", "--tolerance"})
    command.get_option(name)->needs(model);
}

int report(int status, const char* message) {
  std::fflush(stdout);
  std::fprintf(stderr, "error: %s\n", message);
  return status;
}

int parseAndExecute(int argc, char** argv, const PythonHost* python) {
  Program app("TensorKiln compiles neural networks into native libraries, and runs them.", "kiln");
  app.python = python;
  app.set_version_flag("--version", fmt::format("TensorKiln {}", kiln_version()));
  app.require_subcommand(0, 1);
  for (const auto add :
       {addCompile, addOpt, addQuantize, addTune, addRun, addGenerate, addBench, addInspect, addVerify})
    add(app);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw UsageError("{}\n  hint: --help lists the commands and their options", error.what());
  }
  if (app.get_subcommands().empty()) throw UsageError("no command is given\n\n{}", app.help());
  if (std::fflush(stdout) != 0) throw Error("cannot write the report: {}", lastSystemError());
  return 0;
}

}  // namespace

int runCommandLine(int argc, char** argv, const PythonHost* python) {
  ignoreFileSizeSignal();
  try {
    const ProtectedFiles sources;
    return parseAndExecute(argc, argv, python);
  } catch (const UsageError& error) {
    return report(kUsage, error.what());
  } catch (const std::bad_alloc&) {
    return report(kFailure, "out of memory");
  } catch (const Error& error) {
    return report(kFailure, error.what());
  } catch (const std::system_error& error) {
    return report(kFailure, error.what());
  }
}

}  // namespace kiln::cli
