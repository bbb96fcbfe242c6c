#pragma once

#include <optional>

#include "tc/group/group.h"

namespace tc::map {

/// A loop whose *states* each have one value for a point of the shared axes, or one for each point of the same few
/// further axes, along which they are read at constant offsets. Reads of states have become placeholders.
struct Recurrence {
  struct State {
    std::string name;
    Type type = Type::Float;
    bool has_axes = false;
    /// Whether an iteration may need the value that an earlier one has left, or the end does.
    bool is_carried = false, is_result = false;
  };

  struct StateRead {
    std::size_t state = 0;
    /// Empty if the state has no axes.
    std::vector<std::int64_t> offsets;
    Expr placeholder;
  };

  struct Update {
    /// In terms of `axes`. The reduction is over those, or else over `stage.reduced`; a read of `kFirstAlias` is its
    /// result.
    Stage stage;
    /// The state to which it gives a value at every point; or nothing, if it writes to memory.
    std::optional<std::size_t> state;
    bool has_axes = false, reduces_axes = false;
    std::vector<StateRead> reads;
  };

  /// One update; or those of an inner loop along the one axis, which run point by point.
  struct Sweep {
    std::vector<Update> updates;
    bool is_ordered = false;
  };

  Group group;
  Loop loop;
  std::vector<Expr> axes;
  std::vector<State> states;
  std::vector<Sweep> prologue, body, epilogue;

  /// Those of the body, and perhaps those around it too.
  std::vector<const Update*> updates(bool with_ends = false) const;
  bool is_ordered() const { return std::ranges::any_of(body, &Sweep::is_ordered); }
};

std::optional<Recurrence> as_recurrence(const Group& group, const Tensors& tensors);

}  // namespace tc::map
