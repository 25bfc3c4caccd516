#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/python_host.h"
#include "support/error.h"

// The subcommands. Each prints its report to standard output, and throws when it fails. The `python`
// of its arguments is null in the native executable.

namespace kiln::cli {

/// The command line is wrong in a way that shows without reading any file.
class UsageError : public Error {
  using Error::Error;
};

/// What every command that compiles takes.
struct BuildArguments {
  std::string model;
  std::string output;
  std::string target = "cpu";
  std::vector<std::string> shapes;
  std::vector<std::string> offloads;
  int optLevel = 3;
  std::string precision = "highest";
  bool json = false;
  const PythonHost* python = nullptr;
};

/// What every command that lets the user choose passes takes.
struct PassArguments {
  std::vector<std::string> passes;
  bool timePasses = false;
  bool printAfterEach = false;
};

struct OptArguments : PassArguments {
  std::string model;
  std::string output;
  std::vector<std::string> shapes;
  bool list = false;
  bool abridged = false;
  bool json = false;
  const PythonHost* python = nullptr;
};

struct CompileArguments : BuildArguments, PassArguments {
  std::vector<std::string> disabledPasses;
  std::optional<std::string> records;
  std::string dumpDirectory;
};

struct TuneArguments : BuildArguments {
  std::string budget = "60s";
  std::vector<std::string> inputs;
  int threads = 0;
};

struct QuantizeArguments {
  std::string model;
  std::vector<std::string> samples;
  std::string output;
  std::vector<std::string> shapes;
  std::optional<double> tolerance;
  bool json = false;
  const PythonHost* python = nullptr;
};

/// What every command that runs an artifact takes.
struct ExecutionArguments {
  std::string artifact;
  std::vector<std::string> inputs;
  std::vector<std::string> shapes;
  uint32_t seed = 0;
  int threads = 0;
  int device = 0;
  bool json = false;
  const PythonHost* python = nullptr;
};

struct RunArguments : ExecutionArguments {
  std::string output;
};

struct BenchArguments : ExecutionArguments {
  /// 0 means as many as fit in about two seconds.
  int runs = 0;
  bool profile = false;
  std::string trace;
};

struct VerifyArguments : ExecutionArguments {
  std::string model;
  std::optional<double> tolerance;
};

struct InspectArguments {
  std::string artifact;
  /// Empty for the default name.
  std::optional<std::string> page;
  std::string profile;
  bool json = false;
  const PythonHost* python = nullptr;
};

void compile(const CompileArguments& arguments);
void opt(const OptArguments& arguments);
void quantize(const QuantizeArguments& arguments);
void tuneModel(const TuneArguments& arguments);
void run(const RunArguments& arguments);
void bench(const BenchArguments& arguments);
void verify(const VerifyArguments& arguments);
void inspect(const InspectArguments& arguments);

}  // namespace kiln::cli
