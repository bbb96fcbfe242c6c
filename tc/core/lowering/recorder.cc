#include "tc/core/lowering/recorder.h"

#include <fmt/core.h>

#include <utility>

namespace tc {
namespace {

std::string describe_buffers(const LaunchList& list) {
  std::string text = fmt::format("workspace: {} bytes\n", list.workspace_bytes);
  for (std::size_t row = 0; row < list.buffers.size(); ++row) {
    const BufferSlot& slot = list.buffers[row];
    if (slot.workspace_offset < 0) continue;
    text += fmt::format("  {} {}.{} at {}\n", to_string(slot.layout), slot.name, row, slot.workspace_offset);
  }
  return text;
}

}  // namespace

void Recorder::add_group(const Plan& plan, int group, const map::Candidate& chosen,
                         std::span<const kernel::Kernel> kernels) {
  if (trace_ == nullptr) return;
  std::string loops;
  for (const PlanLoop& around : plan.loops) {
    if (around.first > group || group >= around.end) continue;
    loops += fmt::format("the host runs it in the loop {} in {}:{}\n{}", around.loop.index->name,
                         to_string(around.loop.begin), to_string(around.loop.end), around.schedule);
  }
  trace_->plan += fmt::format("group {}\n{}", group, to_string(plan.groups[group], chosen.tensors));
  Decisions::MappedGroup record{.main = chosen.main,
                                .loops = loops + plan.groups[group].schedule,
                                .split = chosen.split,
                                .passed_over = std::exchange(passed_over_, {}),
                                .first_row = static_cast<int>(plan.tensors.size())};
  const std::string split = chosen.split > 1 ? fmt::format(" split {} ways", chosen.split) : "";
  for (std::size_t k = 0; k < kernels.size(); ++k) {
    const map::Mapping& mapping = *chosen.kernels[k];
    const Decisions::Step& step =
        record.steps.emplace_back(kernels[k].name, map::title_of(mapping), mapping.describe() + loops,
                                  plan.runs_of(group) * mapping.microseconds());
    trace_->schedule += fmt::format("kernel {} of group {}{}, estimated {:.1f} us\n{}\n", step.name, group, split,
                                    step.microseconds, step.description);
  }
  if (decisions_ != nullptr) decisions_->groups.push_back(std::move(record));
}

void Recorder::add_to_schedule(const std::string& lines) {
  if (trace_ != nullptr) trace_->schedule += lines;
}

void Recorder::finish(Plan plan, const LaunchList& list) {
  if (trace_ != nullptr) trace_->plan += describe_buffers(list);
  if (decisions_ != nullptr) decisions_->plan = std::move(plan);
}

}  // namespace tc
