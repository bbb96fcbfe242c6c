#include "tc/lang/check.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <exception>
#include <utility>

#include "tc/base/system/log.h"
#include "tc/base/system/stack.h"
#include "tc/lang/limits.h"
#include "tc/lang/printer.h"
#include "tc/lang/promotion.h"
#include "tc/lang/resolver.h"

namespace tc::lang {
namespace {

/// What the checks of an entry def and of its callees share.
struct Progress {
  const Source& source;
  NameMap<const Def*> defs;
  NameMap<std::shared_ptr<const Body>> bodies;
  /// The defs being checked, from the entry def on.
  std::vector<const Def*> callers;
  std::string canonical_text;
};

std::shared_ptr<const Body> check_def(Progress& progress, const Def& def);

/// Whether sizes may yet make the tensor an `int64`, so that it is too early to refuse one.
bool may_widen(const Variable& tensor) { return !tensor.declared && tensor.type == Type::Int32; }

/// The types of a def's tensors that start from a literal, by name, where they are wider than the literal's.
using WiderTypes = NameMap<Type>;

class DefChecker {
 public:
  DefChecker(Progress& progress, Body& body, WiderTypes& wider)
      : progress_(progress),
        def_(*body.def),
        body_(body),
        wider_(wider),
        scope_{progress.source, progress.defs, body} {}

  /// Returns false if it has found a wider type, with which the def must be checked again.
  bool check() {
    for (const Declaration& input : def_.inputs) declare_sizes(input);
    for (const Declaration& input : def_.inputs) declare(input, true);
    for (const Declaration& output : def_.outputs) declare(output, false);
    for (const Declaration& output : def_.outputs) check_declared_sizes(output);
    body_.terms = std::ssize(body_.nodes);
    for (const Sentence& sentence : def_.sentences) note_targets(sentence);
    for (const Sentence& sentence : def_.sentences) check_sentence(sentence);
    for (const Declaration& output : def_.outputs) {
      if (scope_.readable_tensor(output.name.text) < 0) fail(output.name, "output '{}' is never written");
    }
    if (type_error_ && !has_widened_) std::rethrow_exception(type_error_);
    return !has_widened_;
  }

 private:
  /// A wider type that a later statement gives to some tensor may yet mend what this finds, so its error has to wait.
  template <class Check>
  void check_types(const Check& check) {
    try {
      if (!type_error_) check();
    } catch (const SourceError&) {
      type_error_ = std::current_exception();
    }
  }

  /// The name is the first thing that the message formats.
  template <class... Values>
  [[noreturn]] void fail(const Name& name, std::string_view message, const Values&... values) const {
    fail_with_help(name, {}, message, values...);
  }

  template <class... Values>
  [[noreturn]] void fail_with_help(const Name& name, std::string_view help, std::string_view message,
                                   const Values&... values) const {
    progress_.source.fail(name.span, fmt::vformat(message, fmt::make_format_args(name.text, values...)), help);
  }

  void declare_sizes(const Declaration& input) {
    std::vector<int>& symbols = body_.symbols.emplace_back();
    for (const Term* size : input.sizes) {
      const bool named = size->form == Term::Form::Name;
      symbols.push_back(named ? scope_.sizes.emplace(size->token.text, scope_.sizes.size()).first->second : -1);
    }
  }

  int add_tensor(const Name& name) {
    const int id = static_cast<int>(body_.tensors.size());
    if (!scope_.tensors.emplace(name.text, id).second) fail(name, "'{}' is declared twice");
    body_.tensors.push_back({name});
    scope_.readable.push_back(false);
    return id;
  }

  void set_form(int id, const Name& name, Type type, std::size_t rank) {
    if (rank > kMaxRank) fail(name, "'{}' has rank {}, but the limit is {}", rank, kMaxRank);
    if (rank == 0 && (scope_.sizes.contains(name.text) || scope_.indices.contains(name.text))) {
      fail(name, "'{}' has rank 0, so it cannot share its name with {}",
           scope_.sizes.contains(name.text) ? "a size" : "an index");
    }
    body_.tensors[id].type = type;
    body_.tensors[id].rank = static_cast<int>(rank);
  }

  void declare(const Declaration& declaration, bool input) {
    const int id = add_tensor(declaration.name);
    scope_.readable[id] = input;
    body_.tensors[id].declared = declaration.type.has_value();
    if (declaration.type) set_form(id, declaration.name, *declaration.type, declaration.sizes.size());
  }

  bool is_left_to_inference(const Term& size) const {
    if (size.form != Term::Form::Name || scope_.sizes.contains(size.token.text)) return false;
    const int input = scope_.readable_tensor(size.token.text);
    return input < 0 || body_.tensors[input].rank > 0;
  }

  void check_declared_sizes(const Declaration& output) {
    Variable& tensor = body_.tensors[scope_.tensors.at(output.name.text)];
    for (const Term* size : output.sizes) {
      std::optional<NodeId>& node = tensor.sizes.emplace_back();
      if (is_left_to_inference(*size)) continue;
      node = Resolver(scope_, body_.nodes).resolve_constant(*size, fmt::format("a size of '{}'", output.name.text));
    }
  }

  bool is_call(const Sentence& sentence) const {
    const std::string_view name = sentence.value->token.text;
    return !sentence.subscripts && sentence.reducer == ReduceOp::None && sentence.value->form == Term::Form::Apply &&
           progress_.defs.contains(name) && scope_.readable_tensor(name) < 0 && !builtin_named(name);
  }

  void note_targets(const Sentence& sentence) {
    for (const Name& target : sentence.targets) scope_.targets.insert(target.text);
    const bool bare = !sentence.subscripts || sentence.subscripts->empty();
    if (bare && !is_call(sentence)) scope_.targets_of_rank_zero.insert(sentence.targets[0].text);
  }

  void check_sentence(const Sentence& sentence) {
    Step step{&sentence};
    if (is_call(sentence)) {
      step.action = check_call(sentence, step.nodes);
    } else if (sentence.targets.size() > 1) {
      fail(sentence.value->token, "only a call has several results, and '{}' does not call a def");
    } else {
      step.action = check_assignment(sentence, step.nodes);
      ++body_.statements;
    }
    if (body_.statements > kMaxStatements) {
      fail(sentence.targets[0], "with the write of '{}', there are more than {} statements after inlining",
           kMaxStatements);
    }
    body_.terms += std::ssize(step.nodes);
    if (body_.terms > kMaxTotalTerms) {
      fail(sentence.targets[0], "with the write of '{}', there are more than {} operators and operands after inlining",
           kMaxTotalTerms);
    }
    step.nodes.shrink_to_fit();
    body_.steps.push_back(std::move(step));
  }

  int target_named(const Name& name) {
    const auto found = scope_.tensors.find(name.text);
    if (found == scope_.tensors.end()) return add_tensor(name);
    if (found->second < std::ssize(def_.inputs)) fail(name, "'{}' is an input, and cannot be written");
    return found->second;
  }

  Assignment check_assignment(const Sentence& sentence, Nodes& nodes) {
    const Name& name = sentence.targets[0];
    Assignment assignment{target_named(name)};
    Resolver resolver(scope_, nodes);
    for (const Clause& clause : sentence.clauses) resolver.add_clause(clause);
    if (sentence.subscripts) assignment.subscripts = resolver.resolve_subscripts(name, *sentence.subscripts);
    assignment.value = resolver.resolve(*sentence.value);
    assignment.indices = resolver.indices();
    assignment.hints = resolver.hints();
    assignment.loops = nodes[assignment.value].indices;
    for (const NodeId subscript : assignment.subscripts) assignment.loops |= nodes[subscript].indices;

    check_length(name, nodes, roots_of(assignment));
    assignment.promotion = promotion_for(sentence, assignment, nodes);
    check_store(sentence, assignment, typings_of(nodes, assignment.promotion)[assignment.value]);
    if (sentence.reducer == ReduceOp::None) check_plain_write(name, assignment, nodes);
    if (!scope_.readable[assignment.target]) check_first_write(sentence, assignment, nodes);
    scope_.readable[assignment.target] = true;
    return assignment;
  }

  static std::vector<NodeId> roots_of(const Assignment& assignment) {
    std::vector<NodeId> roots = assignment.subscripts;
    roots.push_back(assignment.value);
    roots.insert(roots.end(), assignment.hints.begin(), assignment.hints.end());
    for (const Index& index : assignment.indices) {
      if (index.bounds) roots.insert(roots.end(), {index.bounds->first, index.bounds->second});
    }
    return roots;
  }

  void check_length(const Name& target, const Nodes& nodes, const std::vector<NodeId>& roots) const {
    std::int64_t terms = 0;
    for (const NodeId root : roots) terms += nodes[root].terms;
    if (terms <= kMaxTerms) return;
    fail_with_help(target, "keep a part in a temporary; a where name counts in full at each use",
                   "the statement that writes '{}' has more than {} operators and operands", kMaxTerms);
  }

  std::vector<Typing> typings_of(const Nodes& nodes, Promotion promotion) {
    std::vector<Typing> typings = typings_under(nodes, promotion);
    check_types([&] { require_common_types(progress_.source, nodes, typings); });
    return typings;
  }

  bool has_type(int tensor) const { return body_.tensors[tensor].declared || scope_.readable[tensor]; }

  /// The type of an undeclared tensor that this statement is the first to write.
  Type first_type(const Sentence& sentence, Typing value) const {
    const auto wider = wider_.find(sentence.targets[0].text);
    return value.literal && wider != wider_.end() ? wider->second : inferred_type(sentence.reducer, value);
  }

  Promotion promotion_for(const Sentence& sentence, const Assignment& assignment, const Nodes& nodes) const {
    std::vector<NodeId> roots = assignment.subscripts;
    roots.push_back(assignment.value);
    Promotion promotion = promotion_of(nodes, roots);
    const Typing value = nodes[assignment.value].typing;
    const Type type = has_type(assignment.target) ? body_.tensors[assignment.target].type : first_type(sentence, value);
    if (type == Type::Double) promotion.floating = type;
    const bool sums_narrow_integers = is_integer(value.type) && inferred_type(sentence.reducer, value) != value.type;
    return has_type(assignment.target) || sums_narrow_integers ? promotion.into(type) : promotion;
  }

  void check_store(const Sentence& sentence, const Assignment& assignment, Typing value) {
    const Name& name = sentence.targets[0];
    Variable& tensor = body_.tensors[assignment.target];
    const std::size_t rank = assignment.subscripts.size();
    if (!has_type(assignment.target)) {
      set_form(assignment.target, name, first_type(sentence, value), rank);
      tensor.starts_from_literal = value.literal;
    }
    if (std::cmp_not_equal(rank, tensor.rank)) {
      fail(name, "'{}' has rank {}, but is written with {} subscript{}", tensor.rank, rank, rank == 1 ? "" : "s");
    }
    const Type needed = tensor.starts_from_literal ? widened_type(tensor.type, sentence.reducer, value) : tensor.type;
    if (needed != tensor.type) {
      wider_[name.text] = tensor.type = needed;
      has_widened_ = true;
    }
    if (!may_widen(tensor) || !is_integer(value.type))
      check_types([&] { require_storable(progress_.source, sentence, tensor.type, value); });
  }

  void check_plain_write(const Name& name, const Assignment& assignment, const Nodes& nodes) const {
    IndexSet missing = assignment.loops;
    for (const NodeId subscript : assignment.subscripts) {
      if (nodes[subscript].dependence == Dependence::Data) {
        fail_with_help(name, "use a reduction, such as '+=!' or 'max=!'",
                       "'=' could write an element of '{}' twice, since a subscript is not affine");
      }
      missing &= ~nodes[subscript].indices;
    }
    if (missing == 0) return;
    const Name& index = assignment.indices[std::countr_zero(missing)].name;
    fail_with_help(index,
                   scope_.tensors.contains(index.text)
                       ? fmt::format("to read the tensor '{}', give it subscripts", index.text)
                       : fmt::format("to reduce over '{}', use '+=!', '*=!', 'min=!' or 'max=!'", index.text),
                   "index '{}' is not on the left, so '=' would write an element of '{}' more than once", name.text);
  }

  void check_first_write(const Sentence& sentence, const Assignment& assignment, const Nodes& nodes) {
    const Name& name = sentence.targets[0];
    Variable& tensor = body_.tensors[assignment.target];
    for (int d = 0; d < tensor.rank; ++d) {
      if (nodes[assignment.subscripts[d]].dependence == Dependence::Data && !(tensor.declared && tensor.sizes[d])) {
        fail_with_help(name, "declare the output's sizes, or write the tensor in an earlier statement",
                       "dimension {1} of '{0}' has no range, and a subscript that is not affine gives none", d);
      }
    }
    if (sentence.reducer == ReduceOp::None || sentence.resets) return;
    if (progress_.callers.size() > 1 || assignment.target >= std::ssize(def_.inputs) + std::ssize(def_.outputs)) {
      fail_with_help(name, fmt::format("write '{}!' to start from the identity", symbol_of(sentence.reducer)),
                     "'{}' has no values for '{}' to start from", symbol_of(sentence.reducer));
    }
    tensor.accumulator = sentence.reducer;
  }

  std::shared_ptr<const Body> check_callee(const Name& name) {
    const Def* def = progress_.defs.at(name.text);
    const std::vector<const Def*>& callers = progress_.callers;
    if (std::ranges::find(callers, def) != callers.end()) fail(name, "the call of '{}' is recursive");
    std::shared_ptr<const Body> callee = callers.size() <= kMaxCallDepth ? check_def(progress_, *def) : nullptr;
    if (!callee || callers.size() + callee->call_depth > kMaxCallDepth) {
      fail(name, "with the call of '{}', calls are nested more than {} deep", kMaxCallDepth);
    }
    body_.call_depth = std::max(body_.call_depth, callee->call_depth + 1);
    body_.statements += callee->statements;
    body_.terms += callee->terms;
    return callee;
  }

  Call check_call(const Sentence& sentence, Nodes& nodes) {
    const Name& name = sentence.value->token;
    if (!sentence.clauses.empty()) fail(name, "the call of '{}' cannot have where clauses");
    Call call{check_callee(name)};
    const Terms& arguments = sentence.value->operands;
    const std::size_t inputs = call.callee->def->inputs.size();
    const std::size_t outputs = call.callee->def->outputs.size();
    if (arguments.size() != inputs) {
      std::vector<std::string_view> names;
      for (const Declaration& input : call.callee->def->inputs) names.push_back(input.name.text);
      fail(name, "'{}' takes {} argument{} ({}), but is given {}", inputs, inputs == 1 ? "" : "s",
           fmt::to_string(fmt::join(names, ", ")), arguments.size());
    }
    if (sentence.targets.size() != outputs) {
      fail(name, "'{}' has {} output{}, but the left side names {}", outputs, outputs == 1 ? "" : "s",
           sentence.targets.size());
    }
    for (std::size_t i = 0; i < inputs; ++i) {
      const Variable& input = call.callee->tensors[i];
      const std::string role = fmt::format("parameter '{}' of '{}'", input.name.text, name.text);
      const int argument = input.rank == 0 ? check_scalar_argument(*arguments[i], input, role, nodes)
                                           : check_tensor_argument(*arguments[i], input, role);
      call.arguments.push_back(argument);
      Promotion& promotion = call.promotions.emplace_back();
      if (input.rank > 0 || !is_floating(input.type)) continue;
      promotion =
          (input.type == Type::Double ? Promotion{input.type} : promotion_of(nodes, {&argument, 1})).into(input.type);
      typings_of(nodes, promotion);
    }
    for (std::size_t i = 0; i < outputs; ++i) {
      call.results.push_back(check_result(sentence.targets[i], call.callee->tensors[inputs + i]));
    }
    return call;
  }

  NodeId check_scalar_argument(const Term& argument, const Variable& input, std::string_view role, Nodes& nodes) {
    Resolver resolver(scope_, nodes);
    if (!is_floating(input.type)) return resolver.resolve_constant(argument, fmt::format("the argument for {}", role));
    const NodeId id = resolver.resolve(argument);
    if (!resolver.indices().empty()) {
      const Name& index = resolver.indices()[0].name;
      fail(index, "{1} is a scalar, but '{0}' is {2}", role,
           scope_.tensors.contains(index.text) ? "a tensor" : "an index");
    }
    const Node& node = nodes[id];
    const bool is_known = node.typing.literal || node.dependence == Dependence::Constant;
    if (!is_known && (!node.operands.empty() || node.typing.type != input.type)) ++body_.statements;
    return id;
  }

  int check_tensor_argument(const Term& argument, const Variable& input, std::string_view role) {
    ++body_.terms;
    const int id = argument.form == Term::Form::Name ? scope_.readable_tensor(argument.token.text) : -1;
    if (id < 0) fail(argument.token, "{1} takes the bare name of an input or a written tensor, not '{0}'", role);
    const Variable& tensor = body_.tensors[id];
    const auto refuse = [&] {
      fail(argument.token, "{1} is {2} of rank {3}, but '{0}' is {4} of rank {5}", role, name_of(input.type),
           input.rank, name_of(tensor.type), tensor.rank);
    };
    if (tensor.rank != input.rank) refuse();
    if (tensor.type != input.type && !(may_widen(tensor) && input.type == Type::Int64)) check_types(refuse);
    return id;
  }

  int check_result(const Name& name, const Variable& output) {
    const int id = target_named(name);
    if (scope_.readable[id]) fail(name, "'{}' is already written, so it cannot take the result of a call");
    const Variable& tensor = body_.tensors[id];
    if (!tensor.declared) {
      set_form(id, name, output.type, output.rank);
    } else if (tensor.rank != output.rank ||
               (tensor.type != output.type && !(may_widen(output) && tensor.type == Type::Int64))) {
      fail(name, "'{}' is declared as {} of rank {}, but the call gives {} of rank {}", name_of(tensor.type),
           tensor.rank, name_of(output.type), output.rank);
    }
    scope_.readable[id] = true;
    return id;
  }

  Progress& progress_;
  const Def& def_;
  Body& body_;
  WiderTypes& wider_;
  Scope scope_;
  bool has_widened_ = false;
  std::exception_ptr type_error_;
};

std::shared_ptr<const Body> check_def(Progress& progress, const Def& def) {
  if (const auto found = progress.bodies.find(def.name.text); found != progress.bodies.end()) return found->second;
  const auto body = std::make_shared<Body>(Body{&def});
  progress.callers.push_back(&def);
  for (WiderTypes wider; !DefChecker(progress, *body, wider).check();) *body = {&def};
  progress.callers.pop_back();
  progress.bodies.emplace(def.name.text, body);
  progress.canonical_text += to_string(def);
  return body;
}

const Def& entry_of(const Module& module, std::string_view entry) {
  if (entry.empty() && module.defs.size() == 1) return module.defs[0];
  const auto found = std::ranges::find_if(module.defs, [&](const Def& def) { return def.name.text == entry; });
  if (found != module.defs.end()) return *found;
  const std::string names = fmt::format("{:.1000}", fmt::to_string(fmt::join(def_names(module), ", ")));
  const std::string& file = module.source.name();
  if (entry.empty()) throw Error(fmt::format("{} has several defs, so name the entry: one of {}", file, names));
  throw Error(fmt::format("{} has no def '{}' to be the entry; it has {}", file, entry, names));
}

}  // namespace

void require_storable(const Source& source, const Sentence& sentence, Type tensor, Typing value) {
  if (accepts(tensor, sentence.reducer, value)) return;
  const Name& name = sentence.targets[0];
  if (value.type == tensor) {
    source.fail(name.span,
                fmt::format("'{}' is bool, but '{}' on bools gives int32", name.text, symbol_of(sentence.reducer)),
                "for any and all, use 'max=' and 'min='");
  }
  source.fail(name.span,
              fmt::format("'{}' is {}, and does not accept a value of type {}", name.text, name_of(tensor),
                          name_of(value.type)),
              fmt::format("convert the value with '{}(...)'", name_of(tensor)));
}

std::shared_ptr<const CheckedDef> check(std::shared_ptr<const Module> module, std::string_view entry) {
  const Def& def = entry_of(*module, entry);
  const LoggedStage logged("check", def.name.text);
  Progress progress{module->source};
  for (const Def& other : module->defs) progress.defs.emplace(other.name.text, &other);
  CheckedDef checked{std::string(def.name.text)};
  with_large_stack([&] { checked.body = check_def(progress, def); });
  for (std::size_t i = 0; i < def.inputs.size() + def.outputs.size(); ++i) {
    const Variable& tensor = checked.body->tensors[i];
    (i < def.inputs.size() ? checked.inputs : checked.outputs)
        .push_back({std::string(tensor.name.text), tensor.type, tensor.rank, tensor.accumulator});
  }
  checked.canonical_text = std::move(progress.canonical_text);
  checked.module = std::move(module);
  return std::make_shared<const CheckedDef>(std::move(checked));
}

}  // namespace tc::lang
