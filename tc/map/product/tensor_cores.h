#pragma once

#include "tc/map/product/product.h"

namespace tc::map {

/// What a product must be like, for errors and reports.
constexpr const char* kProductsOfTensorCores =
    "a sum of products of values that are exact in 8 or 16 bits, perhaps with scales for runs of 16 terms or more, or "
    "of doubles with an N above 8, or 'allow_tf32'";

/// Returns a value in a type of 8 or 16 bits, or null if that type does not hold it exactly.
Expr narrowed(const Expr& value, Type type);

/// Returns the product with the fastest atom that the language permits for it and that is `usable`, if there is one.
std::optional<Product> for_tensor_cores(const Product& product, const Context& context,
                                        const std::function<bool(const Product&)>& usable = {});

/// Returns a line for `explain`, if the product is on tensor cores.
std::string describe_atom(const Product& product);

/// Promotes the partial sums of one reduction at some points, which bind K to the start of their run.
void promote(Emitter& emitter, const Product& product, std::size_t reduction, std::vector<Point> points,
             std::span<const Expr> partial_sums, std::span<const Expr> totals);

}  // namespace tc::map
