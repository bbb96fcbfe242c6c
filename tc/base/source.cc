#include "tc/base/source.h"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>

namespace tc {
namespace {

constexpr std::string_view kReplacement = "\uFFFD";

/// How much of a long line is shown on either side of a mistake, in characters.
constexpr std::size_t kContext = 80;
constexpr std::size_t kLongestMessage = 2000;

/// `bytes` start with a byte order mark. A unit that is no part of a character is replaced.
std::string from_utf16(std::string_view bytes) {
  iconv_t converter = ::iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) throw Error("this system cannot read UTF-16: save it as UTF-8");
  std::string text(2 * bytes.size(), '\0');
  char *from = const_cast<char*>(bytes.data()), *to = text.data();
  std::size_t left = bytes.size(), room = text.size();
  while (::iconv(converter, &from, &left, &to, &room) != 0) {
    const std::size_t unit = std::min<std::size_t>(left, 2);
    from += unit;
    left -= unit;
    to = std::ranges::copy(kReplacement, to).out;
    room -= kReplacement.size();
  }
  ::iconv_close(converter);
  text.resize(text.size() - room);
  return text;
}

/// Takes the first character off `text`, and returns it in a form that is safe on a terminal.
std::string_view take_character(std::string_view& text) {
  const std::size_t length = character_length(text);
  const std::string_view character = text.substr(0, std::max<std::size_t>(length, 1));
  text.remove_prefix(character.size());
  if (character == "\t") return " ";
  const bool control = character < " " || (character >= "\x7F" && character < "\xC2\xA0");
  return length == 0 || control ? kReplacement : character;
}

std::size_t count_characters(std::string_view text) {
  std::size_t count = 0;
  for (; !text.empty(); ++count) take_character(text);
  return count;
}

std::size_t count_line_ends(std::string_view text) {
  std::size_t count = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\r' || (text[at] == '\n' && (at == 0 || text[at - 1] != '\r'))) ++count;
  }
  return count;
}

/// The part of `line` around `column`, above a mark that is `width` characters wide.
std::string excerpt(std::string_view line, std::size_t column, std::size_t width) {
  const std::size_t skipped = column > kContext ? column - kContext : 0;
  const std::string_view indent = skipped > 0 ? "  ..." : "  ";
  std::string shown(indent);
  for (std::size_t at = 0; !line.empty() && at < column + kContext; ++at) {
    const std::string_view character = take_character(line);
    if (at >= skipped) shown += character;
  }
  return fmt::format("{}{}\n{}^{}", shown, line.empty() ? "" : "...",
                     std::string(indent.size() + column - skipped, ' '),
                     std::string(std::clamp<std::size_t>(width, 1, kContext) - 1, '~'));
}

/// A name may be megabytes long.
std::string shortened(std::string_view message) {
  if (message.size() <= kLongestMessage) return std::string(message);
  return fmt::format("{}...{}", message.substr(0, kLongestMessage / 2),
                     message.substr(message.size() - kLongestMessage / 2));
}

}  // namespace

std::string decode_text(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return from_utf16(bytes);
  return std::string(bytes.substr(bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0));
}

// The C library's `mbrlen` would depend on the host program's locale.
std::size_t character_length(std::string_view text) {
  if (text.empty()) return 0;
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(text[at]); };
  if (byte(0) < 0x80) return 1;
  const std::size_t length = byte(0) < 0xE0 ? 2 : byte(0) < 0xF0 ? 3 : 4;
  if (byte(0) < 0xC2 || byte(0) > 0xF4 || text.size() < length) return 0;
  char32_t code = byte(0) & 0x7F >> length;
  for (std::size_t at = 1; at < length; ++at) {
    if ((byte(at) & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte(at) & 0x3F);
  }
  const bool overlong = (length == 3 && code < 0x800) || (length == 4 && code < 0x10000);
  return overlong || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000) ? 0 : length;
}

Source::Source(std::string_view bytes, std::string name) : name_(std::move(name)) {
  if (bytes.size() > kMaxSourceBytes) {
    throw SourceError(
        fmt::format("{}:1:1: error: the source is larger than the limit of {} MiB", name_, kMaxSourceBytes >> 20));
  }
  text_ = decode_text(bytes);
}

std::string Source::point_at(Span span, std::string_view kind, std::string_view message) const {
  const std::string_view before = text().substr(0, span.offset);
  const std::size_t start = before.find_last_of("\r\n") + 1;
  const std::string_view line = text().substr(start, text().find_first_of("\r\n", span.offset) - start);
  const std::size_t column = count_characters(before.substr(start));
  const std::size_t width = count_characters(line.substr(span.offset - start, span.length));
  return fmt::format("{}:{}:{}: {}: {}\n{}", name_, count_line_ends(before) + 1, column + 1, kind, shortened(message),
                     excerpt(line, column, width));
}

void Source::fail(Span span, std::string_view message, std::string_view help) const {
  throw SourceError(point_at(span, "error", message) + (help.empty() ? "" : "\nhelp: ") + shortened(help));
}

void Source::add_note(const SourceError& error, Span span, std::string_view note) const {
  throw SourceError(fmt::format("{}\n{}", error.what(), point_at(span, "note", note)));
}

}  // namespace tc
