#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tc/cli/arguments.h"
#include "tc/core/compile.h"
#include "tc/options/dynamic.h"

namespace tc::cli {

/// What every command starts from.
struct Job {
  std::shared_ptr<const lang::CheckedDef> def;
  Arguments arguments;
  std::optional<MappingOptions> options;
  CacheChoice cache;
  Dynamic dynamic;
  /// All the paths that it names: the program, arrays, options and the cache.
  std::vector<std::string> files;
};

/// The def that the flags choose from the program in that file.
lang::Entry read_entry(const std::string& path);

/// From the program's path, the words NAME=VALUE and the flags.
Job read_job(std::span<const std::string> words, Shapes shapes);

std::shared_ptr<const Device> open_device_to_run_on();

void warn(std::string_view message);

}  // namespace tc::cli
