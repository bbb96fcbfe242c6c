#pragma once

#include <span>
#include <vector>

#include "tc/lang/body.h"

namespace tc::lang {

/// Says from which dimension each size symbol gets its value. Throws `SourceError` if there is none for some symbol.
std::vector<Symbol> order_symbols(const Source& source, const Body& body);

/// The shape of an input, and its value if it is an integer or bool scalar.
struct Given {
  std::span<const std::int64_t> shape;
  Wide value = 0;
};

/// The value of each size symbol, for inputs of the right ranks. Throws `BindingError` unless they have the declared
/// sizes.
std::vector<std::int64_t> bind_sizes(const Body& body, std::span<const Given> inputs);

}  // namespace tc::lang
