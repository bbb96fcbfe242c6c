#pragma once

#include <cstdint>
#include <mutex>

#include "tc/cpu/printer.h"

namespace tc::cpu {

/// The functions of the process's OpenMP runtime. The library calls it itself, so that a kernel's binary is the same
/// whether or not its compiler knows OpenMP.
struct OpenMp {
  /// The one that the process has, such as torch's, or else the system's. Its functions are null if there is none.
  static OpenMp find();

  void (*parallel)(void (*)(void*), void*, unsigned, unsigned) = nullptr;
  int (*max_threads)() = nullptr;
  int (*thread_number)() = nullptr;
  int (*team_size)() = nullptr;
};

/// Shares out the blocks of a kernel among OpenMP's threads.
class Grid {
 public:
  Grid(std::int64_t shared_bytes, std::int64_t work_of_block);

  /// Throws `Interrupted` if it was, and the outputs are then incomplete.
  void run(Entry entry, void** parameters, std::int64_t blocks) const;

 private:
  struct Run;

  std::int64_t scratch_pitch_, work_of_block_;
  /// Found when there are first several blocks.
  mutable OpenMp openmp_;
  mutable std::once_flag finds_openmp_;
};

}  // namespace tc::cpu
