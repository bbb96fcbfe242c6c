#pragma once

#include <gflags/gflags_declare.h>

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

DECLARE_string(entry);
DECLARE_string(types);
DECLARE_string(dynamic);
DECLARE_string(device);
DECLARE_string(target);
DECLARE_string(options);
DECLARE_string(cache);
DECLARE_bool(cache_only);
DECLARE_string(out);
DECLARE_bool(json);

namespace tc::cli {

/// Misuse of the command line, as opposed to a mistake in what it names.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Sets the flags among `words`, which must be among `allowed`, and returns the other words.
/// gflags' own parser would end the process with the status that stands for the user's errors.
std::vector<std::string> parse_flags(std::span<const std::string> words, std::span<const std::string_view> allowed);

/// A line of help for each that has a description.
std::string describe_flags(std::span<const std::string_view> names);

}  // namespace tc::cli
