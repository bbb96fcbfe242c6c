#include "test/map/random/shrink.h"

#include <fmt/format.h>

#include <algorithm>

#include "tc/base/error.h"
#include "tc/options/fields.h"
#include "tc/options/mapping_options.h"

namespace tc::test {
namespace {

using lang::Term;
using Form = Term::Form;
/// Ways to make a sketch smaller, the boldest first. Most leave no valid def, and some change nothing.
using Edits = std::vector<std::function<void(Sketch&)>>;

bool writes(const lang::Sentence& sentence, std::string_view name) {
  return std::ranges::count(sentence.targets, name, &lang::Name::text) > 0;
}

void make_output(Sketch& sketch, const lang::Name& name) {
  std::vector<lang::Declaration>& outputs = sketch.entry().outputs;
  const auto has_name = [&](const lang::Declaration& declaration) { return declaration.name.text == name.text; };
  if (std::ranges::any_of(outputs, has_name) || std::ranges::any_of(sketch.entry().inputs, has_name)) return;
  outputs.push_back({name});
  Tolerance loosest;
  for (const auto& [other, output] : sketch.outputs)
    loosest = {std::max(loosest.relative, output.tolerance.relative), std::max(loosest.floor, output.tolerance.floor)};
  sketch.outputs[name.text].tolerance = loosest;
}

void make_only_output(Sketch& sketch, const lang::Name& name) {
  std::erase_if(sketch.entry().outputs, [&](const lang::Declaration& output) { return output.name.text != name.text; });
  make_output(sketch, name);
}

/// What the statement read stays, since it may take two results to make a fault.
void erase_alone(Sketch& sketch, std::ptrdiff_t statement) {
  std::vector<lang::Sentence>& sentences = sketch.entry().sentences;
  sentences.erase(sentences.begin() + statement);
  for (const lang::Sentence& sentence : sentences) {
    for (const lang::Name& name : sentence.targets) make_output(sketch, name);
  }
}

void make_input(Sketch& sketch, const lang::Name& name, const Content& content) {
  const auto tensor = std::ranges::find(sketch.tensors(), name.text, &Tensor::name);
  if (tensor == sketch.tensors().end()) return;
  std::erase_if(sketch.entry().sentences, [&](const lang::Sentence& sentence) { return writes(sentence, name.text); });
  sketch.entry().inputs.push_back({name});
  sketch.inputs[name.text] = {{Layout::dense(tensor->layout.type, tensor->layout.shape)}, content};
}

Edits fewer_statements(const Sketch& sketch) {
  Edits edits;
  const lang::Def& def = sketch.entry();
  for (const lang::Sentence& sentence : def.sentences) {
    for (const lang::Name& name : sentence.targets) edits.emplace_back([=](Sketch& s) { make_only_output(s, name); });
  }
  for (std::ptrdiff_t i = 0; i < std::ssize(def.outputs); ++i)
    edits.emplace_back([=](Sketch& s) { s.entry().outputs.erase(s.entry().outputs.begin() + i); });
  for (std::ptrdiff_t i = std::ssize(def.sentences) - 1; i >= 0; --i) {
    for (const lang::Name& name : def.sentences[i].targets) {
      // The second serves as subscripts.
      for (const Content& content : {Content{}, Content{{0, 1}}})
        edits.emplace_back([=](Sketch& s) { make_input(s, name, content); });
    }
    edits.emplace_back([=](Sketch& s) { s.entry().sentences.erase(s.entry().sentences.begin() + i); });
    edits.emplace_back([=](Sketch& s) { erase_alone(s, i); });
  }
  return edits;
}

/// A fault may need warps that share a row, which the cost model may choose only beside the other statements.
Edits one_result_by_several_warps(const Sketch& sketch) {
  Edits edits;
  if (sketch.entry().sentences.size() <= 2) return edits;
  for (const lang::Sentence& sentence : sketch.entry().sentences) {
    edits.emplace_back([name = sentence.targets.at(0)](Sketch& s) {
      make_only_output(s, name);
      s.settings.kernel = {.mapper = MapperKind::Reduction, .threads = {1, 64, 1}};
    });
  }
  return edits;
}

void paste_name(Sketch& sketch, std::size_t statement, std::size_t place) {
  lang::Sentence& sentence = sketch.entry().sentences[statement];
  const lang::Clause clause = sentence.clauses[place];
  sentence.clauses.erase(sentence.clauses.begin() + static_cast<std::ptrdiff_t>(place));
  if (clause.form != lang::Clause::Form::Definition) return;
  sketch.rewrite(sentence, [&](const Term* term) {
    return term->form == Form::Name && term->token.text == clause.name.text ? clause.terms[0] : term;
  });
}

/// Numbers for size symbols, and no calls, names or declared outputs.
Edits plainer_spelling(const Sketch& sketch) {
  Edits edits{[](Sketch& s) {
    std::map<std::string_view, const Term*> values;
    for (const lang::Declaration& input : s.entry().inputs) {
      for (std::size_t d = 0; d < input.sizes.size(); ++d)
        values[input.sizes[d]->token.text] = s.integer(s.inputs.at(input.name.text).argument.layout.shape[d]);
    }
    s.rewrite([&](const Term* term) {
      return term->form == Form::Name && values.contains(term->token.text) ? values[term->token.text] : term;
    });
  }};
  const lang::Def& def = sketch.entry();
  for (std::size_t i = 0; i < def.sentences.size(); ++i) {
    for (const lang::Def& callee : sketch.defs) {
      if (callee.name.text != def.sentences[i].value->token.text) continue;
      edits.emplace_back([=, &callee](Sketch& s) {
        std::vector<lang::Sentence>& own = s.entry().sentences;
        own.insert(own.erase(own.begin() + static_cast<std::ptrdiff_t>(i)), callee.sentences.begin(),
                   callee.sentences.end());
      });
    }
    for (std::size_t place = 0; place < def.sentences[i].clauses.size(); ++place) {
      if (def.sentences[i].clauses[place].form == lang::Clause::Form::Definition)
        edits.emplace_back([=](Sketch& s) { paste_name(s, i, place); });
    }
  }
  for (std::size_t i = 0; i < def.outputs.size(); ++i)
    edits.emplace_back([=](Sketch& s) { s.entry().outputs[i] = {s.entry().outputs[i].name}; });
  return edits;
}

Edits fewer_clauses(const Sketch& sketch) {
  Edits edits;
  for (std::size_t i = 0; i < sketch.entry().sentences.size(); ++i) {
    edits.emplace_back([=](Sketch& s) { s.entry().sentences[i].clauses.clear(); });
    for (std::size_t place = 0; place < sketch.entry().sentences[i].clauses.size(); ++place)
      edits.emplace_back([=](Sketch& s) { paste_name(s, i, place); });
  }
  return edits;
}

Edits fewer_options(const Sketch& sketch) {
  Edits edits{[](Sketch& s) { s.settings = {}; }};
  // The visitor of fields knows them only by their turn.
  const auto unset = [](int turn) {
    return [=, now = std::make_shared<int>()](const OptionField&, auto& member) {
      if ((*now)++ == turn) member = {};
    };
  };
  int turns = 0;
  for (const auto& [group, kernel] : sketch.settings.overrides) {
    edits.emplace_back([group = group](Sketch& s) { s.settings.overrides.erase(group); });
    // Options for all groups stay with theirs when an earlier one goes.
    edits.emplace_back([own = kernel](Sketch& s) {
      s.settings.kernel = own;
      s.settings.overrides.clear();
    });
    turns = 0;
    for_each_kernel_field(kernel, [&, group = group](const OptionField&, const auto&) {
      edits.emplace_back(
          [=, turn = turns++](Sketch& s) { for_each_kernel_field(s.settings.overrides[group], unset(turn)); });
    });
  }
  turns = 0;
  for_each_field(sketch.settings, [&](const OptionField&, const auto&) {
    edits.emplace_back([=, turn = turns++](Sketch& s) { for_each_field(s.settings, unset(turn)); });
  });
  return edits;
}

Edits plainer_arrays(const Sketch& sketch) {
  Edits edits;
  for (const auto& [key, input] : sketch.inputs) {
    const std::string_view name = key;
    const Layout& layout = input.argument.layout;
    edits.emplace_back([=](Sketch& s) { s.inputs[name].argument.layout = Layout::dense(layout.type, layout.shape); });
    edits.emplace_back([=](Sketch& s) { s.inputs[name].argument.layout.misalignment = 0; });
    edits.emplace_back([=](Sketch& s) { s.inputs[name].content = {}; });
    if (layout.rank() > 0)
      edits.emplace_back([=](Sketch& s) { s.inputs[name].argument.layout = Layout::dense(Type::Float, layout.shape); });
  }
  for (const auto& output : sketch.outputs)
    edits.emplace_back([name = output.first](Sketch& s) { s.outputs[name].layout.reset(); });
  return edits;
}

/// Changes a size wherever it stands, and perhaps the last subscript within it too.
void change_size(Sketch& sketch, std::int64_t from, std::int64_t to, bool with_last) {
  sketch.rewrite([&](const Term* term) {
    if (term->form != Form::Integer) return term;
    return term->integer == from                    ? sketch.integer(to)
           : with_last && term->integer == from - 1 ? sketch.integer(to - 1)
                                                    : term;
  });
  for (auto& [name, input] : sketch.inputs) {
    std::vector<std::int64_t> shape = input.argument.layout.shape;
    std::ranges::replace(shape, from, to);
    input.argument.layout = resized(input.argument.layout, shape);
    if (input.content.range == Interval{0, from - 1}) input.content.range.high = to - 1;
  }
}

Edits smaller_sizes(const Sketch& sketch) {
  std::set<std::int64_t, std::greater<>> sizes;
  for (const auto& [name, input] : sketch.inputs)
    sizes.insert(input.argument.layout.shape.begin(), input.argument.layout.shape.end());
  for (const lang::Sentence& sentence : sketch.entry().sentences) {
    for (const lang::Clause& clause : sentence.clauses) {
      if (clause.terms.back()->form == Form::Integer) sizes.insert(clause.terms.back()->integer);
    }
  }
  Edits edits;
  for (const std::int64_t from : sizes) {
    // Those that keep the remainder by a power of two keep a ragged edge.
    for (const std::int64_t to :
         std::set<std::int64_t>{1, 2, 8 + from % 8, 32 + from % 32, from / 2, from - from / 4, from - 1}) {
      if (to < 1 || to >= from) continue;
      for (const bool with_last : {false, true})
        edits.emplace_back([=](Sketch& s) { change_size(s, from, to, with_last); });
    }
  }
  return edits;
}

void drop_dimension(Sketch& sketch, std::string_view name, std::ptrdiff_t d) {
  const auto drop = [&](auto& list) {
    if (d < std::ssize(list)) list.erase(list.begin() + d);
  };
  sketch.rewrite([&](const Term* term) {
    if (term->form != Form::Apply || term->token.text != name) return term;
    Term copy = *term;
    drop(copy.operands);
    return sketch.add(std::move(copy));
  });
  for (lang::Sentence& sentence : sketch.entry().sentences) {
    if (writes(sentence, name) && sentence.subscripts) drop(*sentence.subscripts);
  }
  for (auto* list : {&sketch.entry().inputs, &sketch.entry().outputs}) {
    for (lang::Declaration& declaration : *list) {
      if (declaration.name.text == name) drop(declaration.sizes);
    }
  }
  if (!sketch.inputs.contains(name)) return;
  Layout& layout = sketch.inputs[name].argument.layout;
  drop(layout.shape);
  drop(layout.strides);
}

Edits fewer_dimensions(const Sketch& sketch) {
  Edits edits{[](Sketch& s) {
    for (const Tensor& tensor : s.tensors()) {
      for (int d = tensor.layout.rank() - 1; d >= 0; --d) {
        if (tensor.layout.shape[d] == 1) drop_dimension(s, tensor.name, d);
      }
    }
  }};
  for (const Tensor& tensor : sketch.tensors()) {
    for (int d = 0; d < tensor.layout.rank(); ++d) {
      if (tensor.layout.shape[d] == 1)
        edits.emplace_back([=, &tensor](Sketch& s) { drop_dimension(s, tensor.name, d); });
    }
  }
  return edits;
}

Edits smaller_terms(const Sketch& sketch) {
  Edits edits;
  for (const lang::Sentence& sentence : sketch.entry().sentences) {
    for (const Term* from : terms_of(sentence)) {
      lang::Terms choices = from->operands;
      if (from->form == Form::Operator || from->form == Form::Apply)
        choices.insert(choices.end(), {sketch.integer(0), sketch.integer(1)});
      for (const Term* to : choices)
        edits.emplace_back([=](Sketch& s) { s.rewrite([=](const Term* term) { return term == from ? to : term; }); });
    }
  }
  return edits;
}

std::string text_of(const Case& whole) {
  const Example& example = whole.example;
  std::string text = example.source + MappingOptions(whole.settings).toProtobufText();
  for (const Argument& input : example.signature.inputs) text += to_string(input.layout);
  for (const Layout& layout : example.signature.outputs) text += to_string(layout);
  for (const Content& content : example.contents) text += content == Content{} ? '0' : '1';
  return text;
}

std::optional<Case> edited(Sketch sketch, const std::function<void(Sketch&)>& edit) {
  edit(sketch);
  try {
    return std::move(sketch).finished();
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

Case shrunk(Case failing, const std::function<bool(const Case&)>& fails,
            std::chrono::steady_clock::time_point deadline) {
  std::set<std::string> tried{text_of(failing)};
  for (bool has_changed = true; std::exchange(has_changed, false);) {
    for (const auto pass : {fewer_statements, fewer_options, plainer_spelling, smaller_sizes, plainer_arrays,
                            smaller_terms, fewer_dimensions, fewer_clauses, one_result_by_several_warps}) {
      Sketch sketch(failing);
      Edits edits = pass(sketch);
      // After a success the next edit has moved to the same place.
      for (std::size_t i = 0; i < edits.size() && std::chrono::steady_clock::now() < deadline;) {
        std::optional<Case> smaller = edited(sketch, edits[i]);
        if (!smaller || !tried.insert(text_of(*smaller)).second || !fails(*smaller)) {
          ++i;
          continue;
        }
        failing = std::move(*smaller);
        sketch = Sketch(failing);
        edits = pass(sketch);
        has_changed = true;
      }
    }
  }
  return failing;
}

}  // namespace tc::test
