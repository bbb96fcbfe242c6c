#pragma once

#include <array>

#include "tc/gradient/forward/forward.h"

namespace tc::gradient {

struct Factor {
  Formula value;
  bool divides = false;
};
using Factors = std::vector<Factor>;

/// The factors and divisors of a floating product. A sign is the factor -1.
Factors factors_of(const Formula& product);
/// Multiplies in an arithmetic type. The first factor does not divide.
Formula product_of(const Factors& factors, Type type);

/// Whether it is a product of two factors, each with an index that the other lacks.
bool is_outer_product(const Formula& value);

/// The factors of a contraction's term, sorted into its two *sides*. The first factor of a side has all of its indices.
/// Returns nothing for any other statement.
std::optional<std::array<Factors, 2>> sides_of(const Step& step);

/// Whether the step sums a product whose factors each serve many of the others' elements.
bool is_contraction(const Step& step);

/// The type from which a value was widened, or in which it was stored. Padding with 0 does not change it.
Type narrowest_type(const Formula& value);

/// The results of contractions whose factors are 16-bit values, before and after a 16-bit bias, each with that type.
/// Tensor cores can take such a tensor's gradient only in that type.
std::map<int, Type> narrow_products(const Forward& forward);

}  // namespace tc::gradient
