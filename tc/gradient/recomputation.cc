#include "tc/gradient/recomputation.h"

#include <algorithm>

#include "tc/gradient/invariance.h"
#include "tc/gradient/products.h"

namespace tc::gradient {
namespace {

/// Tensor cores add about so many terms in the time that a result takes to be stored and read again.
constexpr double kMostTerms = 256;
constexpr double kLeastExpansion = 4;

bool reads_in_place(const Step& step, const std::set<int>& tensors) {
  bool in_place = step.is_statement();
  for_each_read(step.line.formulas(), [&](const Formula& read, bool) {
    const auto is_index = [](const Formula& subscript) { return subscript->kind == Kind::Index; };
    in_place = in_place && (!tensors.contains(read->tensor()) || std::ranges::all_of(read->operands, is_index));
  });
  return in_place;
}

}  // namespace

Recomputation::Recomputation(const Forward& forward) {
  const Listing& listing = forward.listing;
  const Weights always(forward, stabilisers_of(forward, forward.outputs), {});
  for (const Step& step : forward.steps) {
    const Statement& statement = step.line.statement;
    if (!is_contraction(step) || always.contains(statement.target)) continue;
    bool suits = true;
    // A range is no longer than any of its bounds.
    const auto count_of = [&](const Indices& indices) {
      Count count;
      for (const Index& index : indices) {
        const auto is_known = [&](int bound) { return forward.input_with({bound}) || listing.size_of({bound}); };
        const auto bound = std::ranges::find_if(index.range, is_known);
        const auto source = bound == index.range.end() ? std::nullopt : forward.input_with({*bound});
        if (source) count.emplace_back(*source);
        if (!source && (suits = suits && bound != index.range.end() && number_in(listing.bounds[*bound].high)))
          count.emplace_back(listing.bounds[*bound].high->integer);
      }
      return count;
    };
    Indices reduced = statement.indices;
    std::erase_if(reduced, [&](const Index& index) {
      return std::ranges::count(statement.subscripts, index_named(index.name)) > 0;
    });
    Candidate candidate{statement.target, count_of(listing.tensors[statement.target].dimensions), count_of(reduced)};
    const std::set<int> large = with_pointwise_readers(forward, statement.target);
    std::set<int> others = step.sources();
    for (const Step& reader : forward.steps) {
      if (std::ranges::none_of(reader.sources(), [&](int source) { return large.contains(source); })) continue;
      suits = suits && reads_in_place(reader, large);
      if (suits && !large.contains(reader.line.statement.target)) others.insert(reader.line.statement.target);
    }
    for (const int other : others) candidate.others.push_back(count_of(listing.tensors[other].dimensions));
    if (suits && std::ranges::none_of(forward.outputs, [&](int output) { return large.contains(output); }))
      candidates_.push_back(std::move(candidate));
  }
}

std::vector<int> Recomputation::at(std::span<const std::vector<std::int64_t>> shapes) const {
  const auto value_of = [&](const Count& count) {
    double product = 1;
    for (const auto& factor : count) {
      const auto* source = std::get_if<std::pair<int, int>>(&factor);
      // A call with a wrong rank is about to be refused.
      const bool exists =
          source != nullptr && source->first < std::ssize(shapes) && source->second < std::ssize(shapes[source->first]);
      product *= static_cast<double>(source == nullptr ? std::get<0>(factor)
                                     : exists          ? shapes[source->first][source->second]
                                                       : 1);
    }
    return product;
  };
  std::vector<int> recomputed;
  for (const Candidate& candidate : candidates_) {
    const auto is_small = [&](const Count& other) {
      return value_of(other) * kLeastExpansion <= value_of(candidate.elements);
    };
    if (value_of(candidate.terms) <= kMostTerms && std::ranges::all_of(candidate.others, is_small))
      recomputed.push_back(candidate.tensor);
  }
  return recomputed;
}

}  // namespace tc::gradient
