#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "tc/base/error.h"

namespace tc {

constexpr std::size_t kMaxSourceBytes = std::size_t{16} << 20;

/// Some bytes of a source's text.
struct Span {
  std::uint32_t offset = 0;
  std::uint32_t length = 0;
};

/// A mistake at a place in a source. The message starts with `FILE:LINE:COLUMN: error: `, and shows the line.
class __attribute__((visibility("default"))) SourceError : public Error {
 public:
  using Error::Error;
};

/// A program's text, and the name by which messages call it.
class Source {
 public:
  /// `bytes` are UTF-8, or UTF-16 after a byte order mark. Throws `SourceError` if there are too many.
  Source(std::string_view bytes, std::string name);

  const std::string& name() const { return name_; }
  /// UTF-8 without a byte order mark. Bytes that were not valid UTF-8 are still there.
  std::string_view text() const { return text_; }

  /// Throws a `SourceError` that points at `span`. `help` says what to do about it.
  [[noreturn]] void fail(Span span, std::string_view message, std::string_view help = {}) const;
  /// Throws `error` again, with a note that points at `span`.
  [[noreturn]] void add_note(const SourceError& error, Span span, std::string_view note) const;

 private:
  std::string point_at(Span span, std::string_view kind, std::string_view message) const;

  std::string name_;
  std::string text_;
};

/// UTF-8 without a byte order mark, from UTF-8 or from UTF-16 that has one.
std::string decode_text(std::string_view bytes);

/// The length of the well-formed UTF-8 character with which `text` starts, or 0 if there is none.
std::size_t character_length(std::string_view text);

}  // namespace tc
