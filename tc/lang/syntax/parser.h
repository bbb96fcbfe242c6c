#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tc::lang {

/// A parsed file. It is immutable, and defined in `syntax.h`.
struct Module;

/// Parses the bytes of a file, which messages call `file_name`. Throws `SourceError`.
std::shared_ptr<const Module> parse(std::string_view bytes, const std::string& file_name);

/// In source order. There is at least one.
std::vector<std::string> def_names(const Module& module);

}  // namespace tc::lang
