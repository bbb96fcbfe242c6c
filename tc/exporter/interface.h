#pragma once

#include <array>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tc/options/target.h"
#include "tc/runtime/launch_list.h"

namespace tc::exporter {

/// The exported function, as far as it is the same in C and in CUDA.
class Interface {
 public:
  Interface(std::string name, LaunchList list);
  Interface(const Interface&) = delete;
  Interface& operator=(const Interface&) = delete;

  const std::string& name() const { return name_; }
  const LaunchList& list() const { return list_; }
  /// "NAME_<suffix>".
  std::string macro(std::string_view suffix) const;
  /// The parameter of an input or output; empty for a scalar that is compiled in.
  const std::string& parameter(int row) const { return parameters_[row]; }

  /// `more` are the parameters after the workspace.
  std::string declaration(std::string_view more) const;
  /// Statements that return `code` if a size is not admitted, or an address is null or misaligned.
  std::string checks(std::string_view code) const;
  /// An expression for one of the `numbers_of` its own list, after the checks.
  std::string number(const std::int64_t& field) const;
  std::vector<std::string> numbers(std::span<const std::int64_t> fields) const;
  /// The macro or, with dynamic sizes, the function that tells the workspace's size.
  std::string workspace_size() const;
  /// That function's declaration.
  std::string workspace_declaration() const;
  /// What the checks need before the function, with that one's definition. `extra` is added to the temporaries' bytes.
  std::string definitions(std::string_view extra) const;
  /// An expression for the address of a buffer.
  std::string address(int row) const;
  /// The declaration of `tc_parameters`, which points at each of the launch's arguments, and then at those in `more`.
  std::string parameters_of(const Launch& launch, std::vector<std::string> more) const;
  /// The statements of all launches, which `start` gives by position, inside the list's loops.
  std::string in_loops(const std::function<std::string(std::size_t)>& start) const;

 private:
  bool is_swapped(int row) const;
  std::string home_of(int row) const;
  std::string overlap_checks(std::string_view code) const;
  /// The distances from element 0 down to an array's first byte, and up to its last.
  std::array<std::string, 2> reach_of(int row) const;

  std::string name_;
  LaunchList list_;
  std::vector<std::string> parameters_;
  /// The names of the list's parameters, and the node of each number.
  std::vector<std::string> sizes_;
  std::map<const std::int64_t*, int> nodes_;
};

/// What the back ends' files differ in.
struct Dialect {
  std::string extension, command;
  /// For the header: what it needs before the declaration, the parameters after the workspace, and comment lines.
  std::string preamble, more_parameters, contract;
  /// The source file.
  std::string code;
};

/// `sources` has the code of each launch.
Dialect as_c(const Interface& interface, const std::vector<std::string>& sources, const Target& target);
Dialect as_cuda(const Interface& interface, const std::vector<std::string>& sources, const Target& target);

}  // namespace tc::exporter
