#include <fmt/core.h>

#include <map>

#include "tc/base/error.h"
#include "tc/report/survey.h"

namespace tc::report {
namespace {

using Buffers = std::map<std::string, const PlanBufferProto*>;

void require(bool holds, const PlanBufferProto& buffer, std::string_view otherwise) {
  if (!holds) throw Error(fmt::format("the buffer '{}' {}", buffer.name(), otherwise));
}

bool is_in_workspace(const PlanBufferProto& buffer) {
  return buffer.scope() == "call" && buffer.role() != "input" && buffer.role() != "inout" &&
         buffer.role() != "output" && buffer.alias_of().empty();
}

void verify_buffer(const PlanBufferProto& buffer, const PlanProto& plan, const Buffers& earlier) {
  require(!earlier.contains(buffer.name()), buffer, "is listed twice");
  require(buffer.alias_of().empty() || earlier.contains(buffer.alias_of()), buffer, "is a view of no earlier buffer");
  const std::optional<Type> type = type_named(buffer.dtype());
  require(type.has_value(), buffer, "has an unknown type");
  double bytes = size_of(type.value_or(Type::Bool));
  for (const double size : buffer.shape()) bytes *= size;
  const PlanBufferProto::Lifetime& life = buffer.lifetime();
  require(
      !buffer.has_lifetime() || (0 <= life.first() && life.first() <= life.last() && life.last() < plan.kernels_size()),
      buffer, "lives outside the plan's kernels");
  if (!is_in_workspace(buffer))
    return require(buffer.offset() == -1, buffer, "has an offset, but is not in the workspace");
  require(bytes >= 0 && buffer.bytes() >= bytes, buffer, "has too few bytes for its shape");
  require(buffer.offset() >= 0 && buffer.offset() + buffer.bytes() <= plan.workspace_bytes(), buffer,
          "lies outside the workspace");
}

void verify_uses(const PlanKernelProto& kernel, int position, const Buffers& buffers) {
  for (const auto* names : {&kernel.reads(), &kernel.writes()}) {
    for (const std::string& name : *names) {
      if (!buffers.contains(name)) throw Error(fmt::format("kernel {} uses '{}', which is no buffer", position, name));
      const PlanBufferProto& buffer = *buffers.at(name);
      require(buffer.scope() == "call" && buffer.has_lifetime() && buffer.lifetime().first() <= position &&
                  position <= buffer.lifetime().last(),
              buffer, fmt::format("is not live in kernel {}, which uses it", position));
    }
  }
}

void verify_apart(const PlanBufferProto& a, const PlanBufferProto& b) {
  const int first = std::max(a.lifetime().first(), b.lifetime().first());
  const bool meet = first <= std::min(a.lifetime().last(), b.lifetime().last());
  if (meet && std::max(a.offset(), b.offset()) < std::min(a.offset() + a.bytes(), b.offset() + b.bytes()))
    throw Error(
        fmt::format("the buffers '{}' and '{}' overlap, and both are live in kernel {}", a.name(), b.name(), first));
}

}  // namespace

void verify(const PlanProto& plan) {
  if (plan.name().empty() || plan.buffers().empty()) throw Error("a plan has a name and buffers");
  Buffers buffers;
  std::vector<const PlanBufferProto*> placed;
  for (const PlanBufferProto& buffer : plan.buffers()) {
    verify_buffer(buffer, plan, buffers);
    buffers.emplace(buffer.name(), &buffer);
    if (!is_in_workspace(buffer)) continue;
    for (const PlanBufferProto* other : placed) verify_apart(*other, buffer);
    placed.push_back(&buffer);
  }
  for (int position = 0; position < plan.kernels_size(); ++position)
    verify_uses(plan.kernels(position), position, buffers);
}

}  // namespace tc::report
