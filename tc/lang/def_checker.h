#pragma once

#include <exception>

#include "tc/lang/resolver.h"

namespace tc::lang {

/// The types of a def's tensors that start from a literal, by name, where they are wider than the literal's.
using WiderTypes = NameMap<Type>;

/// Fills in the body of one instance of a def.
class DefChecker {
 public:
  DefChecker(Library& library, Body& body, WiderTypes& wider)
      : def_(*body.def), body_(body), wider_(wider), scope_{library, body} {}

  /// Returns false if it has found a wider type, with which the def must be checked again.
  bool check();

 private:
  /// Whether sizes may yet make the tensor an `int64`, so that it is too early to refuse one.
  static bool may_widen(const Variable& tensor) { return !tensor.declared && tensor.type == Type::Int32; }

  /// A wider type that a later statement gives to some tensor may yet mend what this finds, so its error has to wait.
  template <class Check>
  void check_types(const Check& check) {
    try {
      if (!type_error_) check();
    } catch (const SourceError&) {
      type_error_ = std::current_exception();
    }
  }

  // In `def_checker_signature.cc`.
  void check_signature();
  void name_dots();
  void declare_symbols(const Term& size, const NameSet& scalars);
  void declare(const Declaration& declaration, bool input);
  void check_declared_sizes(const Declaration& declaration, bool input);
  int add_tensor(const Name& name);
  void set_form(int id, const Name& name, Type type, std::size_t rank);

  // In `def_checker.cc`.
  void note_targets(const Sentence& sentence);
  void enter_loops(const Sentence& sentence);
  void check_sentence(const Sentence& sentence);
  bool is_function() const;
  int target_named(const Name& name);
  Assignment check_assignment(const Sentence& sentence, Nodes& nodes);
  NodeId negated(const Sentence& sentence, const Assignment& assignment, Nodes& nodes);
  void check_length(const Name& target, const Nodes& nodes, const std::vector<NodeId>& roots) const;
  bool has_type(int tensor) const { return body_.tensors[tensor].declared || scope_.readable[tensor]; }
  Type first_type(const Sentence& sentence, Typing value) const;
  Promotion promotion_for(const Sentence& sentence, const Assignment& assignment, const Nodes& nodes) const;
  void check_store(const Sentence& sentence, const Assignment& assignment, Typing value);
  void check_plain_write(const Name& name, const Assignment& assignment, const Nodes& nodes) const;
  void check_selection(const Sentence& sentence, Assignment& assignment, const Nodes& nodes) const;
  void check_first_write(const Sentence& sentence, const Assignment& assignment, const Nodes& nodes);

  // In `def_checker_calls.cc`.
  /// The def that the statement would call, if it is a call; else null.
  const Def* callee_of(const Sentence& sentence) const;
  /// Nothing if the statement is no valid call, but may be an assignment.
  std::optional<Call> check_call(const Sentence& sentence, const Def& callee, Nodes& nodes);
  bool is_valid_call(const Sentence& sentence, const Call& call, const Nodes& nodes) const;
  int tensor_named_by(const Term& argument) const;
  Promotion check_scalar_argument(NodeId argument, const Variable& input, std::string_view role, Nodes& nodes);
  void check_tensor_argument(const Term& argument, const Variable& input, std::string_view role);
  void check_inout_argument(const Term& call, std::size_t position, std::string_view role);
  int check_result(const Name& name, const Variable& output);

  const Def& def_;
  Body& body_;
  WiderTypes& wider_;
  Scope scope_;
  /// The tensors that a statement or a call has written.
  std::unordered_set<int> written_;
  /// The loops around the sentence at hand, as positions in the body's.
  std::vector<int> loops_;
  bool has_widened_ = false;
  std::exception_ptr type_error_;
};

}  // namespace tc::lang
