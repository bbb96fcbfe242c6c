#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tc/core/compile.h"

// A def as source files that need nothing of this project.
namespace tc::exporter {

struct File {
  std::string name, text;
};

struct Exported {
  /// NAME.h, and then NAME.c or, for a GPU, NAME.cu.
  std::vector<File> files;
  /// The command that compiles the second.
  std::string command;
};

/// The header declares `NAME_run` and `NAME_WORKSPACE_BYTES`, or if the signature has parameters
/// `NAME_workspace_bytes`. It compiles and runs nothing, so `open_device("cuda", "sm_90")` serves as `device`. Throws
/// `Error` if `name` is no identifier, or starts with "tc_".
Exported export_def(const lang::CheckedDef& def, const Signature& signature, const Device& device,
                    const MappingOptions& options, const std::string& name);

/// Whether it is the text of a file from `export_def`, in which nothing but line ends has changed since.
bool is_unedited_export(std::string_view text);

}  // namespace tc::exporter
