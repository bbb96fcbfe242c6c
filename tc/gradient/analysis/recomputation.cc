#include "tc/gradient/analysis/recomputation.h"

#include <algorithm>

#include "tc/gradient/analysis/invariance.h"
#include "tc/gradient/analysis/products.h"

namespace tc::gradient {
namespace {

/// Tensor cores add about so many terms in the time that a result takes to be stored and read again.
constexpr double kMostTerms = 256;
/// Exponentials are stored, rescaled and transformed, which takes about as long as so many terms.
constexpr double kLeastTermsOfExponentials = 1024;
constexpr double kLeastExpansion = 4;

bool reads_in_place(const Step& step, const std::set<int>& tensors) {
  bool in_place = step.is_statement();
  for_each_read(step.line.formulas(), [&](const Formula& read, bool) {
    const auto is_index = [](const Formula& subscript) { return subscript->kind == Kind::Index; };
    in_place = in_place && (!tensors.contains(read->tensor()) || std::ranges::all_of(read->operands, is_index));
  });
  return in_place;
}

/// Whether the statement's value is an exponential that takes a stabiliser away from each element of one of the scores.
bool is_exponential(const Listing& listing, const Statement& statement, const std::set<int>& scores,
                    const std::set<int>& stabilisers) {
  const Formula& value = statement.value;
  if (value->kind != Kind::Builtin || value->builtin != Builtin::Exp || value->type() != Type::Float ||
      !statement.conditions.empty())
    return false;
  bool has_score = false, has_stabiliser = false;
  for_each_read({value}, [&](const Formula& read, bool) {
    has_stabiliser = has_stabiliser || stabilisers.contains(read->tensor());
    has_score =
        has_score ||
        (scores.contains(read->tensor()) && read->indices.size() == statement.indices.size() &&
         listing.covers({.target = read->tensor(), .subscripts = read->operands, .indices = statement.indices}));
  });
  return has_score && has_stabiliser;
}

}  // namespace

void name_exponentials(Forward& forward, std::span<const int> overruled) {
  Listing& listing = forward.listing;
  const std::set<int> stabilisers = overruled.empty() ? std::set<int>{} : stabilisers_of(forward, forward.outputs);
  for (const int contraction : overruled) {
    const std::set<int> scores = with_pointwise_readers(forward, contraction);
    for (auto step = forward.steps.begin(); step != forward.steps.end(); ++step) {
      Statement& user = step->line.statement;
      if (!step->is_statement() || step->previous >= 0 || !is_exponential(listing, user, scores, stabilisers)) continue;
      const Formula whole = user.value;
      if (!step->is_reduction()) {
        forward.exponentials.emplace(user.target, contraction);
        break;
      }
      const auto line = std::ranges::find_if(listing.lines, [&](const Line& other) {
        return other.statement.target == user.target && other.statement.value == whole;
      });
      Indices dimensions = user.indices;
      std::ranges::stable_partition(dimensions, [&](const Index& index) {
        return std::ranges::count(user.subscripts, index_named(index.name)) > 0;
      });
      const int tensor = listing.add_tensor({listing.new_name("Exponential"), Type::Float, dimensions});
      line->statement.value = user.value = listing.element_of(tensor);
      forward.steps.insert(step, {*listing.lines.insert(line, {listing.for_all(tensor, whole)})});
      forward.exponentials.emplace(tensor, contraction);
      break;
    }
  }
}

Recomputation::Recomputation(const Forward& forward) {
  const Listing& listing = forward.listing;
  const Weights always(forward, stabilisers_of(forward, forward.outputs), {});
  const std::map<int, Type> narrow = narrow_products(forward);
  for (const Step& step : forward.steps) {
    const Statement& statement = step.line.statement;
    if (!is_contraction(step)) continue;
    const bool is_score = always.contains(statement.target);
    bool suits = !is_score || (narrow.contains(statement.target) && narrow.at(statement.target) == Type::BFloat16);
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
    Candidate candidate{statement.target, is_score, count_of(listing.tensors[statement.target].dimensions),
                        count_of(reduced)};
    const std::set<int> large = with_pointwise_readers(forward, statement.target);
    std::set<int> others = step.sources();
    for (const Step& reader : forward.steps) {
      if (std::ranges::none_of(reader.sources(), [&](int source) { return large.contains(source); })) continue;
      // With a second product, as in attention, what is saved would outweigh all else.
      suits = suits && reader.is_statement() && (is_score ? !is_contraction(reader) : reads_in_place(reader, large));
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
  std::vector<int> overruled;
  for (const Candidate& candidate : candidates_) {
    const auto is_small = [&](const Count& other) {
      return value_of(other) * kLeastExpansion <= value_of(candidate.elements);
    };
    if (candidate.is_score ? value_of(candidate.terms) >= kLeastTermsOfExponentials
                           : value_of(candidate.terms) <= kMostTerms && std::ranges::all_of(candidate.others, is_small))
      overruled.push_back(candidate.tensor);
  }
  return overruled;
}

}  // namespace tc::gradient
