#pragma once

#include <cstdint>

#include "tc/lang/syntax/syntax.h"

namespace tc::lang {

struct Token : Name {
  enum class Kind : std::uint8_t { Word, Integer, Real, Symbol, End };

  Kind kind = Kind::End;
  std::int64_t integer = 0;
  double real = 0;
};

/// Cuts a source into tokens, one at a time.
class Lexer {
 public:
  explicit Lexer(const Source& source) : source_(source), rest_(source.text()) {}

  /// Throws `SourceError` for what is no token. `End` lies just after the last token, and repeats.
  Token next();

 private:
  void skip_space();
  Token take(Token::Kind kind, std::size_t length);
  Token take_word();
  Token take_number();
  Token take_integer(std::size_t prefix, std::size_t length, int base);
  Token take_symbol();

  const Source& source_;
  std::string_view rest_;
  std::uint32_t last_end_ = 0;
};

}  // namespace tc::lang
