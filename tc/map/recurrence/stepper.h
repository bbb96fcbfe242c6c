#pragma once

#include "tc/map/emit/emitter.h"
#include "tc/map/recurrence/layout.h"

namespace tc::map {

/// Runs a recurrence's updates on the states that one thread holds.
class Stepper {
 public:
  Stepper(Emitter& emitter, const Recurrence& recurrence, const RecurrenceLayout& layout, const Target& target);

  /// The thread's points at a step, with or without those of its box, which run fastest.
  std::vector<Point> points_at(const Point& step, bool with_box) const;

  /// Issues the loads of these steps of the body.
  void load(std::span<const Point> steps);
  /// The reads of these steps that can be made at any time: those with affine subscripts, of what the kernel does not
  /// write.
  std::vector<Expr> early_reads(std::span<const Point> steps) const;

  /// Runs one step. `count` is the number of steps that the thread has run before.
  void run(std::span<const Recurrence::Sweep> sweeps, const Point& step, const Expr& count);

  /// Stores what the steps have written to memory since the last call.
  void store();

  /// The thread's place among the segments, and in its team.
  Expr segment, member;
  /// For each state, its values at `points_at`.
  std::vector<std::vector<Expr>> values;

 private:
  /// An element of a state: how far away its thread is along each axis, and its place among that thread's values.
  struct Place {
    std::size_t state = 0;
    std::vector<std::int64_t> distance;
    std::int64_t position = 0;

    auto operator<=>(const Place&) const = default;  // NOLINT(modernize-use-nullptr)
  };
  using Halo = std::map<Place, Expr>;

  void for_each_input(std::span<const Point> steps,
                      const std::function<void(std::span<const Expr>, std::span<const Point>)>& action) const;
  /// Nothing if no thread has it.
  std::optional<Place> place_of(const Recurrence::StateRead& read, std::int64_t point) const;
  Halo halo_of(const Recurrence::Sweep& sweep) const;
  /// The shared memory in which threads leave an element for a sweep, in one half or the other.
  int buffer_for(const Recurrence::Sweep& sweep, const Place& place);
  void publish(const Recurrence::Sweep& sweep, const Halo& halo, const Expr& count);
  void fetch(const Recurrence::Sweep& sweep, Halo& halo, const Expr& count, const Expr& exists);
  void meet();
  /// Runs the update at the points of the box from `first` to before `end`.
  void run(const Recurrence::Update& update, const Point& step, const Halo& halo, std::int64_t first, std::int64_t end);
  std::vector<Expr> reduce(const Recurrence::Update& update, std::span<const Point> points);

  Emitter& emitter_;
  kernel::Builder& builder_;
  const Recurrence& recurrence_;
  const RecurrenceLayout& layout_;
  std::vector<std::int64_t> box_;
  std::int64_t box_points_;
  std::vector<Expr> coordinates_;
  std::vector<Point> own_points_, own_box_;
  std::map<std::tuple<const Recurrence::Sweep*, std::size_t, std::int64_t>, int> buffers_;
  std::map<const Recurrence::Update*, std::vector<Write>> writes_;
  std::vector<const Recurrence::Update*> writers_;
};

}  // namespace tc::map
