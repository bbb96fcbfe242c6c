#pragma once

#include <memory>

#include "tc/group/group.h"

namespace tc::map {

/// The tensors, the device and the settings for which one kernel is mapped. It has a table of its own, to which the
/// mapper may add temporaries, and which its copies share. The target and the settings must outlive it.
class Context {
  std::shared_ptr<Tensors> table_;

 public:
  Context(Tensors given, const Target& for_target, const Settings& with_settings)
      : table_(std::make_shared<Tensors>(std::move(given))),
        tensors(*table_),
        target(for_target),
        settings(with_settings) {}

  Tensors& tensors;
  const Target& target;
  const Settings& settings;
};

}  // namespace tc::map
