#pragma once
#include <cstdint>
#include <cstdlib>
inline int64_t knob(const char* name, int64_t fallback) {
  const char* v = getenv(name);
  return v ? atoll(v) : fallback;
}
