#pragma once

#include "tc/map/common/cost.h"
#include "tc/map/emit/emitter.h"
#include "tc/map/team/teams.h"

namespace tc::map {

/// How a team finds a stage's largest terms. Each of its *workers* sorts a run of terms in registers, by a network.
/// Short lists are then merged across lanes. Longer ones are merged in shared memory, two at a time, and each worker
/// finds its share of a merge by a search along the merge path.
struct TeamSort {
  TeamSort(const Stage& stage, std::int64_t threads, const Target& target);

  std::int64_t passes() const { return workers / threads; }
  int rounds() const;
  /// The elements of shared memory that a team needs.
  std::int64_t elements() const;
  void add_demand(Demand& demand, double runs, const Target& target) const;

  /// Emits the sort for one point of the shared axes. Returns the array that has the list after the next barrier.
  Array emit(Emitter& emitter, const Teams& teams, const Point& point) const;

  const Definition& definition;
  std::int64_t threads, places;
  std::int64_t workers, run = 1;
  bool in_registers = false;
};

}  // namespace tc::map
