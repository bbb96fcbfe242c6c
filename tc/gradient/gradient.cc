#include "tc/gradient/gradient.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "tc/base/system/stack.h"
#include "tc/gradient/choices.h"
#include "tc/gradient/histories.h"
#include "tc/gradient/jacobian.h"
#include "tc/gradient/saving.h"
#include "tc/gradient/source/text.h"
#include "tc/lang/resolver.h"

namespace tc::gradient {
namespace {

std::vector<int> positions_of(const std::vector<std::string>& names, const lang::CheckedDef& def,
                              const std::vector<lang::Parameter>& parameters, std::string_view kind) {
  std::vector<int> positions;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(parameters, name, &lang::Parameter::name);
    if (found == parameters.end()) {
      throw Error(fmt::format("'{}' has no {} '{}'; it has {}", def.name, kind, name, lang::names_of(parameters)));
    }
    if (found->inout) throw Error(fmt::format("'{}' is an inout, so it has no gradient", name));
    if (!is_floating(found->type))
      throw Error(fmt::format("'{}' is {}, so it has no gradient", name, name_of(found->type)));
    if (std::ranges::count(names, name) > 1) throw Error(fmt::format("the {} '{}' is named twice", kind, name));
    positions.push_back(static_cast<int>(found - parameters.begin()));
  }
  for (int i = 0; names.empty() && i < std::ssize(parameters); ++i) {
    if (is_floating(parameters[i].type) && !parameters[i].inout) positions.push_back(i);
  }
  if (positions.empty()) throw Error(fmt::format("'{}' has no floating {}, so it has no gradient", def.name, kind));
  return positions;
}

std::vector<int> inputs_of(const Forward& forward) {
  std::vector<int> inputs(forward.inputs);
  std::iota(inputs.begin(), inputs.end(), 0);
  return inputs;
}

/// The defs of the program that is being written.
class Library {
 public:
  explicit Library(const lang::CheckedDef& def, std::span<const int> overruled = {}) {
    note_names(*def.body);
    Frozen frozen;
    for (int i = 0; i < std::ssize(def.inputs); ++i) {
      if (def.inputs[i].inout) frozen.emplace(i, def.inputs[i].name);
    }
    entry_ = translated(*def.body, frozen);
    entry_.name = def.name;
    name_exponentials(entry_, overruled);
  }

  const Forward& entry() const { return entry_; }

  Backward backward_of(const Forward& forward, const Selection& selection) {
    Backward backward = make_backward(forward, selection, std::bind_front(&Library::add_callee, this));
    if (const auto name =
            overwritten_for(forward, backward.listing, {backward.wanted.begin(), backward.wanted.end()})) {
      throw Error(fmt::format("the gradient of '{}' would need values of the inout '{}' that the def has overwritten",
                              entry_.name, *name));
    }
    return backward;
  }

  /// Returns the new def's name.
  std::string add_backward(const Forward& forward, Backward backward, const std::map<int, Type>& saved) {
    Listing& listing = backward.listing;
    std::vector<int> inputs = inputs_of(forward);
    for (const auto& [tensor, type] : saved) {
      inputs.push_back(type == listing.tensors[tensor].type ? tensor : add_rounded(listing, tensor, type));
      if (inputs.back() == tensor) continue;
      const auto is_its = [id = tensor](const Line& line) { return line.targets()[0] == id; };
      const auto first = std::ranges::find_if(listing.lines, is_its) - listing.lines.begin();
      std::erase_if(listing.lines, is_its);
      const Formula widened = cast(listing.tensors[tensor].type, listing.element_of(inputs.back()));
      listing.lines.insert(listing.lines.begin() + first, {listing.for_all(tensor, widened)});
    }
    inputs.insert(inputs.end(), backward.given.begin(), backward.given.end());
    return add(forward.name + "_backward", std::move(listing), inputs, backward.wanted);
  }

  void add_forward(const Forward& forward, const std::map<int, Type>& saved, const std::optional<Jacobian>& jacobian,
                   Gradient& gradient) {
    Listing listing = forward.listing;
    std::vector<int> outputs = forward.outputs;
    for (auto [tensor, type] : saved) {
      int kept = tensor;
      if (type != listing.tensors[tensor].type) {
        kept = add_rounded(listing, tensor, type);
        listing.start(listing.for_all(kept, listing.element_of(tensor)));
      }
      if (std::ranges::count(outputs, kept) == 0) outputs.push_back(kept);
      gradient.saved.push_back(static_cast<int>(std::ranges::find(outputs, kept) - outputs.begin()));
    }
    if (jacobian) {
      listing.names.insert(jacobian->tensor.name);
      gradient.saved.push_back(static_cast<int>(outputs.size()));
      listing.start(listing.for_all(outputs.emplace_back(listing.add_tensor(jacobian->tensor)), jacobian->value));
    }
    if (outputs != forward.outputs)
      gradient.forward = add(forward.name + "_forward", listing, inputs_of(forward), outputs);
  }

  /// Appends the def, after those that it calls, unless it is there.
  void print(const std::string& name, std::string& source) {
    const auto def = texts_.extract(name);
    if (!def) return;
    for (const std::string& callee : def.mapped().callees) print(callee, source);
    source += (source.empty() ? "" : "\n") + def.mapped().text;
  }

 private:
  void note_names(const lang::Body& body) {
    if (!bodies_.insert(&body).second) return;
    def_names_.emplace(body.def->name.text);
    for (const lang::Variable& tensor : body.tensors) tensor_names_.emplace(tensor.name.text);
    for (const lang::Step& step : body.steps) {
      if (const auto* call = std::get_if<lang::Call>(&step.action)) note_names(*call->callee);
    }
  }

  Forward translated(const lang::Body& body, const Frozen& frozen) {
    // No tensor may hide a def that is called beside it.
    Forward forward = make_forward(body, frozen, def_names_, std::bind_front(&Library::forward_of, this));
    record_choices(forward);
    return forward;
  }

  /// Each instance of a callee becomes a def of its own, which writes no input.
  const Forward& forward_of(const lang::Body& body, const Frozen& frozen) {
    if (const auto found = forwards_.find({&body, frozen}); found != forwards_.end()) return found->second;
    Forward forward = translated(body, frozen);
    forward.name = add(std::string(body.def->name.text), forward.listing, inputs_of(forward), forward.outputs);
    return forwards_[{&body, frozen}] = std::move(forward);
  }

  static int add_rounded(Listing& listing, int tensor, Type type) {
    return listing.add_like(tensor, listing.tensors[tensor].name + "Saved", type);
  }

  std::string add_callee(const Forward& callee, const Selection& selection) {
    std::string& name = callees_[{&callee, selection}];
    if (name.empty()) name = add_backward(callee, backward_of(callee, selection), {});
    return name;
  }

  std::string add(const std::string& wish, Listing listing, const std::vector<int>& inputs,
                  const std::vector<int>& outputs) {
    std::string name = wish;
    for (int number = 1; texts_.contains(name) || tensor_names_.contains(name) || lang::is_overridable_builtin(name) ||
                         type_named(name);
         ++number) {
      name = fmt::format("{}_{}", wish, number);
    }
    texts_.emplace(name, print_def(std::move(listing), name, inputs, outputs));
    return name;
  }

  /// Of the original program.
  std::set<std::string> def_names_, tensor_names_;
  std::map<std::string, DefText> texts_;
  std::set<const lang::Body*> bodies_;
  std::map<std::pair<const lang::Body*, Frozen>, Forward> forwards_;
  std::map<std::pair<const Forward*, Selection>, std::string> callees_;
  Forward entry_;
};

Gradient write_program(const lang::CheckedDef& def, const Request& request) {
  const Selection selection{.inputs = positions_of(request.inputs, def, def.inputs, "input"),
                            .outputs = positions_of(request.outputs, def, def.outputs, "output"),
                            .overruled = request.overruled};
  Library library(def, request.overruled);
  const Forward& forward = library.entry();
  Gradient gradient;
  std::map<int, Type> saved;
  std::set<int> histories;
  std::optional<Jacobian> jacobian;
  if (request.save && !def.has_inouts()) {
    Selection all_given = selection;
    all_given.outputs = positions_of({}, def, def.outputs, "output");
    Backward whole = library.backward_of(forward, all_given);
    histories = read_histories(forward, whole);
    saved = choose_saved(forward, whole);
    for (const int exponentials : std::views::keys(forward.exponentials)) {
      if (!jacobian && histories.empty() && saved.contains(exponentials))
        jacobian = jacobian_for(exponentials, forward, whole);
    }
    if (jacobian) saved = choose_saved(forward, jacobian->backward);
    for (const int history : histories) saved.emplace(history, forward.listing.tensors[history].type);
    library.add_forward(forward, saved, jacobian, gradient);
  }
  Backward backward = jacobian ? jacobian->backward : library.backward_of(forward, selection);
  if (Backward shorter = backward;
      !histories.empty() && std::ranges::includes(histories, read_histories(forward, shorter)))
    backward = std::move(shorter);
  for (const int tensor : backward.listing.needed_for({backward.wanted.begin(), backward.wanted.end()})) {
    if (tensor < forward.inputs && def.inputs[tensor].inout) gradient.read_inouts.push_back(tensor);
  }
  gradient.backward = library.add_backward(forward, std::move(backward), saved);
  library.print(gradient.forward, gradient.source);
  library.print(gradient.backward, gradient.source);
  return gradient;
}

}  // namespace

Gradient differentiate(const lang::CheckedDef& def, const Request& request) {
  Gradient gradient;
  with_large_stack([&] { gradient = write_program(def, request); });
  try {
    lang::check(lang::parse(gradient.source, "<gradient>"), gradient.backward);
  } catch (const SourceError& error) {
    throw Error(fmt::format("the gradient of '{}' is beyond the language's limits: {:.2000}", def.name, error.what()));
  }
  return gradient;
}

Recomputation recomputation_of(const lang::CheckedDef& def) {
  std::optional<Recomputation> recomputation;
  with_large_stack([&] { recomputation.emplace(Library(def).entry()); });
  return std::move(recomputation).value();
}

std::vector<std::vector<std::optional<SizeSource>>> size_sources(const lang::CheckedDef& def) {
  std::vector<std::vector<std::optional<SizeSource>>> sources;
  with_large_stack([&] {
    Library library(def);
    const Forward& forward = library.entry();
    for (const int output : forward.outputs) {
      auto& own = sources.emplace_back();
      for (const Index& index : forward.listing.tensors[output].dimensions)
        own.push_back(forward.input_with(index.range));
    }
  });
  return sources;
}

}  // namespace tc::gradient
