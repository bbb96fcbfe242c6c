#include <ranges>

#include "tc/group/expressions.h"
#include "tc/group/reductions/wide_columns.h"
#include "tc/plan/passes.h"

namespace tc {
namespace {

/// A longer sum costs more to compute again than to store.
constexpr double kMostTerms = 512;

/// Reductions that one pass over their keys computes, with the copies of the scores that they read.
struct Pass {
  /// The axes in the reads of the scores, and those of them that are reduced.
  std::vector<Expr> axes, keys;
  /// All in terms of those axes. The scores are found by the reads that they replace.
  ExprMap<Definition> scores;
  std::vector<Definition> reductions;
  std::set<int> results;
  /// What follows from the results element by element, like the reciprocal of a sum, and so can share their kernel.
  std::vector<Definition> finishing;
  /// What else depends on them. That cannot be had during the pass.
  std::set<int> later;
};

/// Those of the axes that a read mentions, by its dimensions, and within one from the slowest to the fastest.
std::vector<Expr> axes_in(const Expr& read, const std::vector<Expr>& all) {
  std::vector<Expr> axes;
  for (const Expr& subscript : read->operands) {
    std::vector<Expr> own = all;
    std::erase_if(own, [&](const Expr& axis) { return !mentions(subscript, axis) || contains(axes, axis); });
    std::ranges::stable_sort(own, std::greater(), [&](const Expr& axis) { return slope_of(subscript, axis); });
    axes = joined(std::move(axes), own);
  }
  return axes;
}

/// Rewrites the definitions around one large intermediate. Its *scores* are those of its tensors that read none of the
/// others.
class Splitter {
 public:
  Splitter(Recomputed& result, const std::set<int>& large)
      : result_(result), tensors_(result.flow.tensors), large_(large), renamer_(result.flow) {}

  /// Changes nothing unless it takes several passes.
  void run() && {
    for (const Definition& definition : result_.flow.definitions) {
      if (!add(definition)) return;
    }
    // The extremes of two passes might be compared with each other.
    const auto chooses = [](const Pass& pass) {
      return std::ranges::any_of(pass.reductions, [](const Definition& one) { return one.reducer > ReduceOp::Sum; });
    };
    if (passes_.size() < 2 || std::ranges::count_if(passes_, chooses) > 1) return;
    for (const auto& [tensor, score] : scores_) result_.bytes += bytes_of(tensors_[tensor]);
    result_.copies.merge(copies_);
    result_.flow.tensors = std::move(tensors_);
    result_.flow.definitions = std::move(definitions_);
  }

 private:
  static bool reads_any(const Definition& definition, const std::set<int>& tensors) {
    return std::ranges::any_of(definition.reads(), [&](const Expr& read) { return tensors.contains(read->id); });
  }

  /// The definition with the values of the intermediate's pointwise tensors in place of their reads.
  Definition expanded(Definition definition) const {
    for (const Definition& link : pointwise_) {
      if (!reads_any(definition, {link.tensor})) continue;
      definition.value = inline_reads(definition.value, link);
      std::erase_if(definition.texts,
                    [&](const std::string& text) { return std::ranges::count(link.texts, text) > 0; });
      definition.texts.insert(definition.texts.begin(), link.texts.begin(), link.texts.end());
    }
    return definition;
  }

  /// Those of reductions come first.
  std::vector<Expr> score_reads(const Definition& definition) const {
    std::vector<Expr> reads = definition.reads();
    std::erase_if(reads, [&](const Expr& read) { return !scores_.contains(read->id); });
    std::ranges::stable_sort(reads, {}, [&](const Expr& read) { return !scores_.at(read->id).is_reduction(); });
    return reads;
  }

  /// The term of the score that is read.
  Expr term_at(const Expr& read) const {
    const Definition& score = scores_.at(read->id);
    return inline_reads(
        read, {.tensor = score.tensor, .axes = score.axes, .subscripts = score.subscripts, .value = score.value});
  }

  bool add(const Definition& definition) {
    const bool is_large = large_.contains(definition.tensor), is_reader = reads_any(definition, large_);
    has_met_update_ = has_met_update_ || (!scores_.empty() && tensors_[definition.tensor].inout);
    if (!is_large && !is_reader) {
      append(definition);
      return true;
    }
    const auto is_checked = [&](const Expr& read) { return large_.contains(read->id) && read->checked != 0; };
    if (has_met_update_ || (is_large && tensors_[definition.tensor].role != Role::Temporary) || definition.scatter ||
        definition.pinned || std::ranges::any_of(definition.reads(), is_checked))
      return false;
    const Definition whole = expanded(definition);
    if (!is_large) return whole.is_reduction() && add_reduction(whole);
    if (!whole.is_reduction() && is_reader) {
      pointwise_.push_back(whole);
      return true;
    }
    scores_.emplace(whole.tensor, whole);
    return !is_reader && !whole.sorts() && points_of(whole.reduced) <= kMostTerms;
  }

  void append(const Definition& definition, const Pass* own = nullptr) {
    for (Pass& pass : passes_) {
      const auto is_read = [&](const Definition& other) { return reads_any(definition, {other.tensor}); };
      const bool follows = reads_any(definition, pass.results) || std::ranges::any_of(pass.finishing, is_read);
      const bool is_pointwise = !definition.is_reduction() && !definition.scatter && !definition.pinned;
      if (&pass != own && (reads_any(definition, pass.later) || (follows && !is_pointwise))) {
        pass.later.insert(definition.tensor);
      } else if (&pass != own && follows) {
        pass.finishing.push_back(definition);
      }
    }
    if (definition.reducer > ReduceOp::Sum || (!definition.is_reduction() && reads_any(definition, extremes_)))
      extremes_.insert(definition.tensor);
    definitions_.push_back(definition);
  }

  /// Whether a score is compared with an extreme, which needs the very same bits. One that is only taken away from it
  /// in an exponent does not.
  bool compares_with_extreme(const Definition& reduction) const {
    ExprSet with_score, with_extreme;
    bool compares = false;
    for_each_node(reduction.value, [&](const Expr& node) {
      const auto is_in = [&](const ExprSet& set) {
        return std::ranges::any_of(node->operands, [&](const Expr& operand) { return set.contains(operand); });
      };
      if (node->op == Op::Call && (node->builtin == Builtin::Exp || node->builtin == Builtin::Exp2)) return;
      if (node->op == Op::Read ? scores_.contains(node->id) : is_in(with_score)) with_score.insert(node);
      if (node->op == Op::Read ? extremes_.contains(node->id) : is_in(with_extreme)) with_extreme.insert(node);
      compares = compares || (!is_floating(node->type) && with_score.contains(node) && with_extreme.contains(node));
    });
    return compares;
  }

  /// Whether the read goes over all of its score, and over no element twice.
  bool covers(const Expr& read, std::span<const Expr> axes, const Definition& reader) const {
    if (!std::ranges::all_of(read->operands, is_affine) || !is_true(in_bounds(read->operands, tensors_[read->id])))
      return false;
    return std::ranges::is_permutation(axes_in(read, joined(reader.axes, reader.reduced)), axes) &&
           points_of(axes) == elements_of(tensors_[read->id]);
  }

  /// Returns the reduced axes that can be keys. Those belong to one operand of the scores alone: to the one with which
  /// the reduction's columns go, if it has any.
  std::vector<Expr> keys_of(const Definition& reduction, const Expr& read) const {
    const Definition& score = scores_.at(read->id);
    std::vector<Expr> operands = reads_in(term_at(read));
    std::erase_if(operands, [&](const Expr& operand) { return !mentions_any(operand, score.reduced); });
    std::vector<Expr> columns = reduction.axes, streamed = reduction.reads();
    std::erase_if(columns, [&](const Expr& axis) { return mentions(read, axis); });
    std::erase_if(streamed, [&](const Expr& other) { return !mentions_any(other, columns); });
    for (std::size_t i = operands.size(); i-- > 0;) {
      std::vector<Expr> keys = reduction.reduced;
      std::erase_if(keys, [&](const Expr& axis) {
        return !mentions(operands[i], axis) || mentions(operands[i == 0 ? operands.size() - 1 : 0], axis);
      });
      const auto has_keys = [&](const Expr& other) { return mentions_any(other, keys); };
      if (!keys.empty() && std::ranges::all_of(streamed, has_keys)) return keys;
    }
    return reduction.reduced;
  }

  bool add_reduction(Definition reduction) {
    const std::vector<Expr> reads = score_reads(reduction);
    if (reads.empty()) return false;
    const std::vector<Expr> axes = axes_in(reads[0], joined(reduction.axes, reduction.reduced));
    if (compares_with_extreme(reduction) ||
        !std::ranges::all_of(reads, [&](const Expr& read) { return covers(read, axes, reduction); }))
      return false;
    std::vector<Expr> keys = keys_of(reduction, reads[0]);
    if (keys.size() == reduction.reduced.size() || reduction.sorts()) {
      add_to_pass(std::move(reduction), axes);
      return true;
    }
    // A sum over the rows too, as for the gradient of a slope or a temperature, is first taken for each row.
    std::erase_if(reduction.reduced, [&](const Expr& axis) { return contains(keys, axis); });
    Definition partial = reduction;
    partial.subscripts = partial.axes = joined(reduction.reduced, reduction.axes);
    partial.reduced = std::move(keys);
    partial.tensor =
        add_temporary(tensors_, tensors_[reduction.tensor].name, reduction.value->type, extents_of(partial.axes));
    reduction.value = partial.element();
    add_to_pass(std::move(partial), axes);
    append(renamer_.with_fresh_axes(reduction));
    return true;
  }

  /// Returns the pass with one more reduction, which is in terms of its axes.
  Pass extended(Pass pass, Definition reduction, Tensors& tensors) const {
    ExprMap<Expr> copies;
    for (const Expr& read : score_reads(reduction)) {
      if (!pass.scores.contains(read)) {
        const Definition& score = scores_.at(read->id);
        Definition copy = score;
        copy.value = term_at(read);
        copy.subscripts = copy.axes = pass.axes;
        copy.tensor = add_temporary(tensors, tensors[score.tensor].name, read->type, extents_of(pass.axes));
        pass.scores.emplace(read, std::move(copy));
      }
      copies.emplace(read, pass.scores.at(read).element());
    }
    reduction.value = Rewriter(std::move(copies))(reduction.value);
    reduction.reduced = pass.keys;
    pass.results.insert(reduction.tensor);
    pass.reductions.push_back(std::move(reduction));
    return pass;
  }

  static std::vector<Definition> scores_of(const Pass& pass) {
    std::vector<Definition> scores;
    for (const auto& [read, score] : pass.scores) scores.push_back(score);
    std::ranges::sort(scores, {}, &Definition::tensor);
    return scores;
  }

  static bool is_one_pass(const Pass& pass, Tensors tensors) {
    std::vector<Definition> all = scores_of(pass);
    double columns = 0;
    for (const Definition& reduction : pass.reductions) {
      Expr& term = all.emplace_back(reduction).value;
      for (const Definition& other : std::views::reverse(pass.finishing)) term = inline_reads(term, other);
      const double own = points_of(reduction.axes) * points_of(pass.keys) / points_of(pass.axes);
      // A chain divides the columns of one wide result.
      columns += own > 1 ? std::min<double>(own, kMostColumns) : 0;
    }
    return columns <= kMostColumns && as_online_reduction(make_group(all, pass.results), tensors, false);
  }

  /// Returns the reduction in terms of the pass's axes, if it reads one of its scores in the same way.
  std::optional<Definition> aligned_with(const Pass& pass, const Definition& reduction) const {
    for (const Expr& read : score_reads(reduction)) {
      for (const auto& [known, score] : pass.scores) {
        const std::vector<Expr> own = axes_in(read, joined(reduction.axes, reduction.reduced));
        const std::vector<Expr> theirs = axes_in(known, pass.axes);
        if (read->id != known->id || extents_of(own) != extents_of(theirs)) continue;
        Rewriter rename(pair_up(own, theirs));
        Definition renamed = reduction.rewritten(std::ref(rename));
        if (rename(read) == known && std::ranges::is_permutation(renamed.reduced, pass.keys)) return renamed;
      }
    }
    return std::nullopt;
  }

  void add_to_pass(Definition reduction, const std::vector<Expr>& axes) {
    for (Pass& pass : passes_) {
      const std::optional<Definition> renamed = aligned_with(pass, reduction);
      if (!renamed || reads_any(reduction, pass.later)) continue;
      Tensors tensors = tensors_;
      if (Pass longer = extended(pass, *renamed, tensors); is_one_pass(longer, tensors)) {
        tensors_ = std::move(tensors);
        return append_last_of(pass = std::move(longer));
      }
    }
    // A mask tends to be about the longest key, which is best innermost.
    std::ranges::stable_sort(reduction.reduced, {}, [](const Expr& axis) { return extent_of(axis).likely(); });
    append_last_of(passes_.emplace_back(extended({axes, reduction.reduced}, reduction, tensors_)));
  }

  void append_last_of(const Pass& pass) {
    for (const Definition& score : scores_of(pass)) {
      if (copies_.insert(score.tensor).second) append(renamer_.with_fresh_axes(score));
    }
    append(renamer_.with_fresh_axes(pass.reductions.back()), &pass);
  }

  Recomputed& result_;
  Tensors tensors_;
  const std::set<int>& large_;
  AxisRenamer renamer_;
  std::map<int, Definition> scores_;
  /// The other tensors of the intermediate, in terms of the scores.
  std::vector<Definition> pointwise_;
  std::vector<Pass> passes_;
  std::vector<Definition> definitions_;
  /// The copies of scores; and the extremes, with what follows from them element by element.
  std::set<int> copies_, extremes_;
  bool has_met_update_ = false;
};

}  // namespace

std::optional<Recomputed> with_scores_recomputed(const Dataflow& flow, bool whatever_the_size) {
  Recomputed result{flow};
  for (const std::set<int>& large : large_intermediates(flow, whatever_the_size)) Splitter(result, large).run();
  return result.copies.empty() ? std::nullopt : std::optional(std::move(result));
}

}  // namespace tc
