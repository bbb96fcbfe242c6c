#include "tc/cli/grad_command.h"

#include <fmt/core.h>
#include <gflags/gflags.h>

#include "tc/cli/flags.h"
#include "tc/cli/job.h"
#include "tc/gradient/gradient.h"

DEFINE_string(wrt, "", "the inputs whose gradients are wanted, with commas (default: all floating ones)");
DEFINE_string(of, "", "the outputs whose gradients are given, with commas (default: all floating ones)");
DEFINE_bool(save, false, "let the backward def take what is worth saving from a forward def");

namespace tc::cli {
namespace {

std::vector<std::string> names_in(std::string_view list) {
  std::vector<std::string> names(list.empty() ? 0 : 1);
  for (const char letter : list) {
    if (letter == ',') {
      names.emplace_back();
    } else {
      names.back() += letter;
    }
  }
  return names;
}

}  // namespace

void grad_command(std::span<const std::string> words) {
  if (words.empty()) throw UsageError("the program's file is missing");
  if (words.size() > 1)
    throw UsageError(fmt::format("'{}' is one word too many: a gradient needs no shapes", words[1]));
  const auto def = read_entry(words[0]).instantiate();
  fmt::print("{}", gradient::differentiate(*def, {names_in(FLAGS_wrt), names_in(FLAGS_of), FLAGS_save}).source);
}

std::string grad_usage() {
  return "Usage: tensorc grad PROGRAM.tc [FLAGS]\n"
         "Prints a program whose last def takes a def's inputs and the gradients of its outputs,\n"
         "and gives the gradients of its inputs.\n";
}

}  // namespace tc::cli
