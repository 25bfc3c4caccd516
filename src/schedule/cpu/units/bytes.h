#pragma once

#include "schedule/cpu/depth.h"

// Products of unsigned by signed bytes, summed in i32. They take their depth in words: four neighbouring
// bytes of the left factor, and the four weights that go with them in one i32. A last word that is not full
// has weights of zero, so whatever follows in the left factor's memory does no harm.

namespace kiln::schedule::cpu {

constexpr int kBytesPerWord = 4;

bool multipliesBytes(const Contraction& contraction);

/// The depth, with a run whose bytes lie side by side. If there is none such, each word has one byte.
Depth depthOfBytes(const Plan& plan, const Contraction& contraction);

/// Whether the left factor's last word lies in memory that may be read.
bool canReadWords(const Plan& plan, const Contraction& contraction);

/// The same sum over words. The left factor is the first byte of a word, and the right one a whole word.
/// Each run is filled up to a multiple of `multiple` words.
Contraction inWords(Plan& plan, const Contraction& contraction, int64_t multiple);

}  // namespace kiln::schedule::cpu
