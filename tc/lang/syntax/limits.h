#pragma once

#include <cstdint>

// The limits that `docs/language.md` states. That of a source's size is in `tc/base/source.h`.
namespace tc::lang {

/// Inlining copies names, so their length bounds its memory.
constexpr int kMaxNameLength = 1024;
constexpr int kMaxNesting = 256;
/// Operators and operands in a statement, with `where` names and functions pasted in.
constexpr int kMaxTerms = 20'000;
constexpr int kMaxRank = 16;
constexpr int kMaxTypeVariables = 32;
constexpr int kMaxIndices = 32;
constexpr int kMaxConditions = 64;
/// Of a dimension, and of the magnitude of an index.
constexpr std::int64_t kMaxSize = 0x7fff'ffff;
constexpr int kMaxCallDepth = 64;
/// After inlining.
constexpr int kMaxLoopDepth = 8;
/// After inlining, where a floating argument that must be computed is a statement too.
constexpr int kMaxStatements = 4096;
/// In a file; and after inlining, with each `where` name's definition counted once. It bounds time and memory.
constexpr int kMaxTotalTerms = 2'000'000;

}  // namespace tc::lang
