#pragma once

#include <string_view>

// Each target takes the bytes of one file as far as they go, and returns whether they got to its end. A refusal is no
// fault. Whatever a target throws is one: an `InternalError`, a foreign exception, or a promise that was not kept.
namespace tc::fuzz {

// A text may start with a comment, whose bytes choose the sizes, the device and whatever else is not in the text.

/// Parses and checks a program, differentiates it, and specialises both.
bool read_source(std::string_view bytes);
/// Parses, checks and specialises a program, lowers it, and prints its kernels.
bool compile_source(std::string_view bytes);
/// Options as text or as bytes.
bool read_options(std::string_view bytes);
/// Compiles one of a few programs with options in text.
bool apply_options(std::string_view bytes);

bool read_npy(std::string_view bytes);
bool read_plan(std::string_view bytes);
/// Lists, searches, merges and prunes a cache file of today or of 2018.
bool read_cache(std::string_view bytes);

}  // namespace tc::fuzz
