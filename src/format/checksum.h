#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace kiln::format {

/// The 64-bit XXH3 hash of bytes that arrive in pieces.
class Checksum {
 public:
  Checksum();
  ~Checksum();

  void add(std::span<const std::byte> bytes);
  uint64_t value() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

uint64_t checksum(std::span<const std::byte> bytes);

}  // namespace kiln::format
