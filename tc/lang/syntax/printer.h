#pragma once

#include <string>

#include "tc/lang/syntax/syntax.h"

// Source text that parses back to the same syntax, with the fewest parentheses and one spelling of each number.
namespace tc::lang {

std::string to_string(const Term& term);
std::string to_string(const Loop& loop);

/// On one line.
std::string to_string(const Sentence& sentence);

std::string to_string(const Def& def);

}  // namespace tc::lang
