#include "tc/lang/def_checker.h"
#include "tc/lang/sizes.h"
#include "tc/lang/syntax/limits.h"

namespace tc::lang {
namespace {

void collect_names(const Terms& terms, NameSet& names) {
  for (const Term* term : terms) {
    names.insert(term->token.text);
    collect_names(term->operands, names);
  }
}

NameSet names_in(const Def& def) {
  NameSet names;
  for (const auto* declarations : {&def.inputs, &def.outputs}) {
    for (const Declaration& declaration : *declarations) {
      names.insert(declaration.name.text);
      collect_names(declaration.sizes, names);
    }
  }
  for (const Sentence& sentence : def.sentences) {
    for (const Name& target : sentence.targets) names.insert(target.text);
    collect_names(sentence.subscripts.value_or(Terms{}), names);
    collect_names({sentence.value}, names);
    for (const Loop* loop : sentence.loops) names.insert(loop->index.text);
    for (const Clause& clause : sentence.clauses) {
      names.insert(clause.name.text);
      collect_names(clause.terms, names);
    }
  }
  return names;
}

}  // namespace

void DefChecker::check_signature() {
  if (body_.instance.dots > 0) name_dots();
  NameSet scalars;
  for (const Declaration& input : def_.inputs) {
    if (scope_.rank_of(input.sizes) == 0) scalars.insert(input.name.text);
  }
  for (const Declaration& input : def_.inputs) {
    for (const Term* size : input.sizes) declare_symbols(*size, scalars);
  }
  for (const Declaration& input : def_.inputs) declare(input, true);
  for (const Declaration& output : def_.outputs) declare(output, false);
  for (const Declaration& input : def_.inputs) check_declared_sizes(input, true);
  body_.symbols = order_symbols(scope_.library.source(), body_);
  for (const Declaration& output : def_.outputs) check_declared_sizes(output, false);
}

void DefChecker::name_dots() {
  const NameSet taken = names_in(def_);
  const auto new_name = [&](std::string_view stem, int d) {
    std::string name = fmt::format("{}{}", stem, d);
    for (int attempt = 1; taken.contains(name); ++attempt) name = fmt::format("{}{}_{}", stem, d, attempt);
    return name;
  };
  for (int d = 0; d < body_.instance.dots; ++d) {
    body_.dots_sizes.push_back(new_name("Dim", d));
    body_.dots_indices.push_back(new_name("dim", d));
  }
}

void DefChecker::declare_symbols(const Term& size, const NameSet& scalars) {
  const auto add = [&](std::string_view name) {
    if (scope_.sizes.emplace(name, scope_.sizes.size()).second) body_.size_names.push_back(name);
  };
  if (size.form == Term::Form::Dots) std::ranges::for_each(body_.dots_sizes, add);
  if (size.form == Term::Form::Name && !scalars.contains(size.token.text)) add(size.token.text);
  if (size.form == Term::Form::Apply && size.token.text == "size") return;
  for (const Term* operand : size.operands) declare_symbols(*operand, scalars);
}

int DefChecker::add_tensor(const Name& name) {
  const int id = static_cast<int>(body_.tensors.size());
  if (def_.type_variable(name.text) >= 0) scope_.fail(name, "'{}' is a type variable, so no tensor can have that name");
  if (const auto [other, is_new] = scope_.tensors.emplace(name.text, id); !is_new) {
    const bool returns_inout = body_.tensors[other->second].inout && id >= std::ssize(def_.inputs);
    scope_.fail_with_help(name, returns_inout ? "an inout is updated in place, and is not returned" : "",
                          "'{}' is declared twice");
  }
  body_.tensors.push_back({name});
  scope_.readable.push_back(false);
  return id;
}

void DefChecker::set_form(int id, const Name& name, Type type, std::size_t rank) {
  if (rank > kMaxRank) scope_.fail(name, "'{}' has rank {}, but the limit is {}", rank, kMaxRank);
  if (rank == 0 && (scope_.sizes.contains(name.text) || scope_.indices.contains(name.text))) {
    scope_.fail(name, "'{}' has rank 0, so it cannot share its name with {}",
                scope_.sizes.contains(name.text) ? "a size" : "an index");
  }
  body_.tensors[id].type = type;
  body_.tensors[id].rank = static_cast<int>(rank);
}

void DefChecker::declare(const Declaration& declaration, bool input) {
  const int id = add_tensor(declaration.name);
  const std::optional<Type> type = type_in(def_, body_.instance, declaration.type);
  scope_.readable[id] = input;
  body_.tensors[id].declared = type.has_value();
  body_.tensors[id].inout = declaration.inout;
  if (type) set_form(id, declaration.name, *type, std::max(0, scope_.rank_of(declaration.sizes)));
}

void DefChecker::check_declared_sizes(const Declaration& declaration, bool input) {
  const auto is_left_to_inference = [&](const Term& size) {
    if (input || size.form != Term::Form::Name || scope_.sizes.contains(size.token.text)) return false;
    const int scalar = scope_.readable_tensor(size.token.text);
    return scalar < 0 || body_.tensors[scalar].rank > 0;
  };
  std::vector<DeclaredSize>& sizes = body_.tensors[scope_.tensors.at(declaration.name.text)].sizes;
  for (const Term* size : declaration.sizes) {
    Resolver resolver(scope_, body_.nodes);
    if (size->form == Term::Form::Dots) {
      for (const NodeId node : resolver.resolve_dots_as_sizes(*size)) sizes.push_back({size, node});
    } else if (is_left_to_inference(*size)) {
      sizes.push_back({size});
    } else {
      const NodeId node = resolver.resolve_constant(*size, fmt::format("a size of '{}'", declaration.name.text));
      if (body_.nodes[node].terms > kMaxTerms)
        scope_.fail(declaration.name, "a size of '{}' has more than {} operators and operands", kMaxTerms);
      sizes.push_back({size, node});
    }
  }
}

}  // namespace tc::lang
