#include "tc/python/executor_table.h"

#include <nanobind/nanobind.h>

#include <algorithm>
#include <set>
#include <vector>

namespace tc::python {
namespace {

/// Arrays that differ only in what no kernel depends on, such as the stride of a dimension of size 1, share an
/// executor.
constexpr std::size_t kMostShortCutsEach = 16;

std::uint64_t uses = 0;

/// Those that have had an entry. It is never destroyed, since some of them outlive the interpreter.
std::set<ExecutorTable*>& tables() {
  static auto* const all = new std::set<ExecutorTable*>;
  return *all;
}

}  // namespace

ExecutorTable::~ExecutorTable() { tables().erase(this); }

auto ExecutorTable::use(Entry& entry) -> Executor {
  entry.last_use = ++uses;
  return entry.executor;
}

auto ExecutorTable::find(const lang::CheckedDef& def, api::Tensors inputs, api::Tensors outputs) -> Executor {
  api::take_fingerprint(def, inputs, outputs, fingerprint_);
  if (const auto seen = short_cuts_.find(fingerprint_); seen != short_cuts_.end()) return use(*seen->second);
  const auto found = entries_.find(api::bind(def, inputs, outputs));
  if (found == entries_.end()) return nullptr;
  if (short_cuts_.size() > kMostShortCutsEach * entries_.size()) short_cuts_.clear();
  short_cuts_[fingerprint_] = &found->second;
  return use(found->second);
}

auto ExecutorTable::add(api::Binding binding, const api::BoundDef& executor) -> Executor {
  tables().insert(this);
  return use(entries_.try_emplace(std::move(binding), std::make_shared<const api::BoundDef>(executor)).first->second);
}

void ExecutorTable::trim() {
  std::vector<std::uint64_t> last_uses;
  for (const ExecutorTable* table : tables()) {
    for (const auto& [binding, entry] : table->entries_) last_uses.push_back(entry.last_use);
  }
  if (last_uses.size() <= kMostExecutors) return;
  const auto oldest_kept = last_uses.end() - kMostExecutors / 4 * 3;
  std::ranges::nth_element(last_uses, oldest_kept);
  std::vector<Executor> dropped;
  for (ExecutorTable* table : tables()) {
    const auto count = std::erase_if(table->entries_, [&](const auto& pair) {
      const bool is_old = pair.second.last_use < *oldest_kept;
      if (is_old) dropped.push_back(pair.second.executor);
      return is_old;
    });
    if (count > 0) table->short_cuts_.clear();
  }
  const nanobind::gil_scoped_release release;
  dropped.clear();
}

}  // namespace tc::python
