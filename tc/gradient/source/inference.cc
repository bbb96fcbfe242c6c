#include "tc/gradient/source/inference.h"

#include <algorithm>
#include <span>
#include <utility>

#include "tc/lang/inference.h"

namespace tc::gradient {
namespace {

using Number = std::optional<std::int64_t>;

/// Nothing for what is too large to be a subscript, so that no later step overflows.
Number apply(Op op, Number a, Number b) {
  if (!a || !b) return std::nullopt;
  const std::optional<lang::Wide> result = lang::apply_exactly(op, std::vector<lang::Wide>{*a, *b});
  return result && lang::fits(*result, Type::Int32) ? Number(*result) : std::nullopt;
}

Number literal(const Formula& formula) { return formula->kind == Kind::Integer ? Number(formula->integer) : Number(); }

/// By how much a subscript grows with each step of an index, if that is a fixed number.
Number slope_of(const Formula& subscript, const std::string& index) {
  if (!subscript->indices.contains(index)) return 0;
  if (subscript->kind == Kind::Index) return 1;
  const Op op = subscript->op;
  if (op == Op::Negate) return apply(Op::Subtract, 0, slope_of(subscript[0], index));
  if (op == Op::Add || op == Op::Subtract)
    return apply(op, slope_of(subscript[0], index), slope_of(subscript[1], index));
  if (op != Op::Multiply) return std::nullopt;
  const int varying = subscript[0]->indices.contains(index) ? 0 : 1;
  return apply(op, literal(subscript[1 - varying]), slope_of(subscript[varying], index));
}

bool is_never_negative(const Formula& formula) {
  if (formula->op == Op::Add || formula->op == Op::Multiply || formula->op == Op::Divide)
    return std::ranges::all_of(formula->operands, is_never_negative);
  return formula->kind == Kind::Size || literal(formula) >= 0;
}

bool is_guarded_by(std::span<const Formula> conditions, const Formula& subscript) {
  return subscript->kind != Kind::Index && std::ranges::any_of(conditions, [&](const Formula& condition) {
           return std::ranges::any_of(subscript->indices,
                                      [&](const std::string& index) { return condition->indices.contains(index); });
         });
}

struct Constraint {
  Formula subscript;
  Range valid;
  bool guarded = false;
};

/// What one round has found out about an index.
struct Finding {
  /// From its bare subscripts.
  Range range;
  /// For each of the others, where its candidate starts.
  std::vector<Number> starts;
  /// Whether there is a candidate at all sizes, which `X(i % N)` does not promise.
  bool sure = false;
};

class Inference {
 public:
  Inference(Listing& listing, const Statement& statement, const std::vector<Limit>& left, const Indices& around)
      : listing_(listing), resolved_(statement.clauses.value().ranges) {
    resolved_.insert(resolved_.end(), around.begin(), around.end());
    for (const Formula& root : Line{statement}.formulas()) own_.insert(root->indices.begin(), root->indices.end());
    for (const Index& index : around) own_.erase(index.name);
    open_ = own_;
    Formulas roots = statement.conditions.empty() ? Line{statement}.formulas() : as_hints(statement, {});
    std::ranges::copy(statement.clauses.value().hints, std::back_inserter(roots));
    for (const Formula& root : roots) open_.insert(root->indices.begin(), root->indices.end());
    for (const Index& index : resolved_) open_.erase(index.name);
    for (const auto& [subscript, range] : left)
      constraints_.push_back({subscript, range, is_guarded_by(statement.conditions, subscript)});
    for_each_read(roots, [&](const Formula& read, bool guarded) {
      for (std::size_t d = 0; d < read->operands.size(); ++d) {
        constraints_.push_back({read[d], listing.tensors[read->tensor()].dimensions[d].range, guarded});
      }
    });
  }

  Indices run() && {
    const std::vector<std::string> names(open_.begin(), open_.end());
    std::vector<lang::Limiter> limiters;
    for (const Constraint& constraint : constraints_) {
      lang::Limiter& limiter = limiters.emplace_back(0, constraint.guarded);
      for (std::size_t i = 0; i < names.size() && constraint.subscript->affine; ++i)
        limiter.indices |= constraint.subscript->indices.contains(names[i]) ? 1U << i : 0;
    }
    std::vector<Finding> findings(names.size());
    const auto limits = [&](std::size_t constraint, int index) {
      learn(findings[index], constraints_[constraint], names[index]);
      return true;
    };
    lang::infer_in_rounds(static_cast<lang::IndexSet>((std::uint64_t{1} << names.size()) - 1), limiters, limits,
                          [&](int index) {
                            resolve(names[index], findings[index]);
                            return findings[index].sure;
                          });
    // The order of the remaining rounds depends on the sizes.
    for (const std::string& index : open_) resolved_.push_back({index, listing_.inferred_range(std::nullopt)});
    std::erase_if(resolved_, [&](const Index& index) { return !own_.contains(index.name); });
    return std::move(resolved_);
  }

 private:
  void learn(Finding& finding, const Constraint& constraint, const std::string& index) const {
    const std::int64_t slope = slope_of(constraint.subscript, index).value_or(0);
    finding.sure = finding.sure || slope != 0;
    if (constraint.subscript->kind == Kind::Index) {
      finding.range.insert(constraint.valid.begin(), constraint.valid.end());
    } else if (const Formula& subscript = constraint.subscript;
               subscript->op == Op::Divide && subscript[0]->kind == Kind::Index && is_never_negative(subscript[1]) &&
               listing_.start_of(constraint.valid) == 0) {
      finding.range.merge(listing_.range_of_dividend(constraint.valid, subscript[1]));
    } else {
      finding.starts.push_back(slope > 0 ? start_of(constraint, index, slope) : std::nullopt);
    }
  }

  Number start_of(const Constraint& constraint, const std::string& index, std::int64_t slope) const {
    const Number rest = lowest_value(listing_, substituted(constraint.subscript, {{index, integer(0)}}), resolved_);
    const Number room = apply(Op::Subtract, rest, listing_.start_of(constraint.valid));
    return apply(Op::Subtract, 0, apply(Op::Divide, room, slope));
  }

  void resolve(const std::string& index, const Finding& finding) {
    Range range = finding.range;
    if (!finding.starts.empty()) {
      Number start = finding.starts[0];
      for (const Number other : finding.starts) start = apply(Op::Max, start, other);
      range.merge(listing_.inferred_range(start));
    }
    resolved_.push_back({index, std::move(range)});
    open_.erase(index);
  }

  Listing& listing_;
  Indices resolved_;
  std::set<std::string> own_, open_;
  std::vector<Constraint> constraints_;
};

}  // namespace

Formulas as_hints(const Statement& statement, const Formula& left) {
  Formulas hints;
  const auto add = [&](const Formulas& roots, std::span<const Formula> tested) {
    for_each_read(roots, [&](const Formula& read, bool is_guarded) {
      // Inference ignores a constant subscript.
      for (const bool guarded : {false, true}) {
        Formulas subscripts = read->operands;
        for (Formula& subscript : subscripts) {
          if (!subscript->affine || guarded != (is_guarded || is_guarded_by(tested, subscript))) subscript = integer(0);
        }
        const Formula part = with_operands(read, std::move(subscripts));
        const Formula hint = guarded ? select(equal(integer(0), integer(0)), part, part) : part;
        if (!part->indices.empty() && std::ranges::count(hints, hint) == 0) hints.push_back(hint);
      }
    });
  };
  const std::span<const Formula> conditions = statement.conditions;
  for (std::size_t i = 0; i < conditions.size(); ++i) add({conditions[i]}, conditions.first(i));
  Formulas sides = statement.subscripts;
  sides.insert(sides.end(), {statement.value, left ? left : statement.value});
  add(sides, conditions);
  return hints;
}

Indices infer_ranges(Listing& listing, const Statement& statement, const std::vector<Limit>& left,
                     const Indices& loops) {
  return Inference(listing, statement, left, loops).run();
}

std::optional<std::int64_t> lowest_value(const Listing& listing, const Formula& subscript, const Indices& indices) {
  if (const Range* range = range_of(subscript, indices)) return listing.start_of(*range);
  if (subscript->operands.size() != 2) return literal(subscript);
  const Op op = subscript->op;
  const bool grows_with_both = op == Op::Add || op == Op::Min || op == Op::Max;
  const bool scaled = (op == Op::Multiply && literal(subscript[0]) > 0) ||
                      ((op == Op::Multiply || op == Op::Divide) && literal(subscript[1]) > 0);
  if (!grows_with_both && !scaled && !(op == Op::Subtract && literal(subscript[1]))) return std::nullopt;
  return apply(op, lowest_value(listing, subscript[0], indices), lowest_value(listing, subscript[1], indices));
}

}  // namespace tc::gradient
