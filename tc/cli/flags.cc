#include "tc/cli/flags.h"

#include <fmt/format.h>
#include <gflags/gflags.h>

#include <algorithm>

DEFINE_string(entry, "", "the def, if the file has several");
DEFINE_string(types, "", "types of a generic def that no file gives, as in T=bfloat16,U=float");
DEFINE_string(dynamic, "",
              "sizes and integer scalars that the kernels take at run time, as in M,N:1:4096; or all, or none");
DEFINE_string(device, "", "cuda, cuda:N, cpu or emulator (default: the GPU if there is one)");
DEFINE_string(target, "", "a GPU, such as sm_90, to emulate, explain or export for; it need not be present");
DEFINE_string(options, "", "a preset's name or a file of mapping options (default: tuned ones if there are any)");
DEFINE_string(cache, "", "the file of tuned options and kernels (default: the user's cache directory)");
DEFINE_bool(cache_only, false, "make a cache miss an error");
DEFINE_string(out, "", "the directory that gets the files");
DEFINE_bool(json, false, "print the result as JSON");

namespace tc::cli {

std::vector<std::string> parse_flags(std::span<const std::string> words, std::span<const std::string_view> allowed) {
  std::vector<std::string> others;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == "--") {
      others.insert(others.end(), word + 1, words.end());
      break;
    }
    if (!word->starts_with('-')) {
      others.push_back(*word);
      continue;
    }
    const std::size_t equals = word->find('=');
    const std::string spelling = word->substr(0, equals);
    std::string name = spelling.substr(spelling.starts_with("--") ? 2 : 1);
    std::ranges::replace(name, '_', '-');
    if (std::ranges::count(allowed, name) == 0) throw UsageError(fmt::format("unknown flag '{}'", spelling));

    std::string value = "true";
    if (equals != std::string::npos) {
      value = word->substr(equals + 1);
    } else if (gflags::GetCommandLineFlagInfoOrDie(name.c_str()).type != "bool") {
      if (++word == words.end()) throw UsageError(fmt::format("'{}' needs a value", spelling));
      value = *word;
    }
    if (value.empty() || gflags::SetCommandLineOption(name.c_str(), value.c_str()).empty()) {
      throw UsageError(fmt::format("'{}' is no value for '{}'", value, spelling));
    }
  }
  return others;
}

std::string describe_flags(std::span<const std::string_view> names) {
  std::string text;
  for (const std::string_view name : names) {
    const gflags::CommandLineFlagInfo flag = gflags::GetCommandLineFlagInfoOrDie(std::string(name).c_str());
    const bool has_default = flag.type != "bool" && !flag.default_value.empty();
    text += fmt::format("  --{:<14} {}{}\n", name, flag.description,
                        has_default ? fmt::format(" (default: {})", flag.default_value) : "");
  }
  return text;
}

}  // namespace tc::cli
