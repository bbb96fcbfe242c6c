#include "tc/lang/syntax/lexer.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <clocale>
#include <cstdlib>

#include "tc/lang/syntax/limits.h"

namespace tc::lang {
namespace {

// Each comes before those that it starts with.
constexpr auto kSymbols = std::to_array<std::string_view>(
    {"(", ")",  ",",  "+=!", "+=", "+", "*=!", "*=", "*",  "->", "-=!", "-=", "-", "==", "=", "<=>", "<=", "<<",
     "<", ">=", ">>", ">",   "!=", "!", "&&",  "&",  "||", "|",  "~",   "/",  "%", "?",  ":", "{",   "}",  "..."});

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_hex_digit(char c) { return is_digit(c) || (c >= 'a' && c <= 'f') || (c >= 'A' && c <= 'F'); }
bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }
bool is_in_word(char c) { return is_letter(c) || is_digit(c); }

char at(std::string_view text, std::size_t position) { return position < text.size() ? text[position] : '\0'; }

std::size_t skip(std::string_view text, std::size_t position, bool (*belongs)(char)) {
  while (belongs(at(text, position))) ++position;
  return position;
}

/// Unlike `from_chars`, `strtod` rounds what is out of range to infinity or zero. The host's locale must not matter.
double real_of(std::string_view text) {
  static const locale_t kPlain = newlocale(LC_ALL_MASK, "C", nullptr);
  return strtod_l(std::string(text).c_str(), nullptr, kPlain);
}

std::string_view advice_on(char stray) {
  switch (stray) {
    case '[':
    case ']': return "subscripts go in parentheses";
    case ';': return "nothing separates statements";
    case '^': return "a power is written 'pow(x, y)', and an exclusive or 'xor(a, b)'";
    case '\0': return "a file in UTF-16 needs a byte order mark";
    default: return (stray & 0x80) != 0 ? "outside comments, a program is ASCII" : "";
  }
}

}  // namespace

Token Lexer::next() {
  skip_space();
  if (rest_.empty()) return {{{}, {last_end_, 0}}, Token::Kind::End};
  if (is_letter(rest_[0])) return take_word();
  if (is_digit(rest_[0]) || (rest_[0] == '.' && is_digit(at(rest_, 1)))) return take_number();
  return take_symbol();
}

void Lexer::skip_space() {
  while (!rest_.empty()) {
    const char c = rest_[0];
    if (c == ' ' || c == '\t' || c == '\n' || c == '\r') {
      rest_.remove_prefix(1);
    } else if (rest_.starts_with("\u00A0")) {
      rest_.remove_prefix(2);
    } else if (c == '#') {
      rest_.remove_prefix(std::min(rest_.find_first_of("\r\n"), rest_.size()));
    } else {
      return;
    }
  }
}

Token Lexer::take(Token::Kind kind, std::size_t length) {
  const Span span{static_cast<std::uint32_t>(source_.text().size() - rest_.size()), static_cast<std::uint32_t>(length)};
  const Token token{{rest_.substr(0, length), span}, kind};
  rest_.remove_prefix(length);
  last_end_ = span.offset + span.length;
  return token;
}

Token Lexer::take_word() {
  if (rest_.starts_with("min=") || rest_.starts_with("max=")) {
    return take(Token::Kind::Symbol, at(rest_, 4) == '!' ? 5 : 4);
  }
  Token token = take(Token::Kind::Word, skip(rest_, 0, is_in_word));
  if (token.text.size() > kMaxNameLength) {
    source_.fail(token.span, fmt::format("this name has more than {} characters", kMaxNameLength));
  }
  if (token.text == "inf" || token.text == "nan") {
    token.kind = Token::Kind::Real;
    token.real = real_of(token.text);
  }
  return token;
}

Token Lexer::take_number() {
  if (rest_.starts_with("0x") && is_hex_digit(at(rest_, 2))) return take_integer(2, skip(rest_, 2, is_hex_digit), 16);
  const std::size_t whole = skip(rest_, 0, is_digit);
  std::size_t end = at(rest_, whole) == '.' ? skip(rest_, whole + 1, is_digit) : whole;
  if (at(rest_, end) == 'e' || at(rest_, end) == 'E') {
    const std::size_t digits = end + (at(rest_, end + 1) == '+' || at(rest_, end + 1) == '-' ? 2 : 1);
    if (is_digit(at(rest_, digits))) end = skip(rest_, digits, is_digit);
  }
  if (end == whole) return take_integer(0, whole, 10);
  Token token = take(Token::Kind::Real, end);
  token.real = real_of(token.text);
  return token;
}

Token Lexer::take_integer(std::size_t prefix, std::size_t length, int base) {
  Token token = take(Token::Kind::Integer, length);
  if (std::from_chars(token.text.data() + prefix, token.text.data() + length, token.integer, base).ec != std::errc{}) {
    source_.fail(token.span, fmt::format("the integer {} is too large for int64", token.text));
  }
  return token;
}

Token Lexer::take_symbol() {
  for (const std::string_view symbol : kSymbols) {
    if (symbol[0] == rest_[0] && rest_.starts_with(symbol)) return take(Token::Kind::Symbol, symbol.size());
  }
  const std::size_t length = character_length(rest_);
  const Token stray = take(Token::Kind::Symbol, std::max<std::size_t>(length, 1));
  const bool visible = length > 0 && stray.text > " " && (stray.text < "\x7F" || stray.text > "\u00A0");
  source_.fail(stray.span,
               visible ? fmt::format("unexpected character '{}'", stray.text)
                       : fmt::format("unexpected byte 0x{:02X}", static_cast<unsigned char>(stray.text[0])),
               advice_on(stray.text[0]));
}

}  // namespace tc::lang
