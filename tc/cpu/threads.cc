#include "tc/cpu/threads.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <sstream>
#include <utility>

#include "tc/base/error.h"
#include "tc/base/system/interruption.h"
#include "tc/cpu/polling.h"

namespace tc::cpu {
namespace {

constexpr std::int64_t kWorkWorthAPoll = 1 << 15;

/// LLVM's runtime has GCC's functions too.
constexpr std::array kRuntimes{"libgomp.so.1", "libomp.so.5", "libomp.so"};

OpenMp functions_of(void* library) {
  return {reinterpret_cast<decltype(OpenMp::parallel)>(::dlsym(library, "GOMP_parallel")),
          reinterpret_cast<int (*)()>(::dlsym(library, "omp_get_max_threads")),
          reinterpret_cast<int (*)()>(::dlsym(library, "omp_get_thread_num")),
          reinterpret_cast<int (*)()>(::dlsym(library, "omp_get_num_threads"))};
}

/// It is never closed, since its threads idle in its code. `flags` are for `dlopen`.
OpenMp open_runtime(int flags) {
  if (const OpenMp global = functions_of(RTLD_DEFAULT); global.parallel != nullptr) return global;
  for (const char* name : kRuntimes) {
    if (void* const library = ::dlopen(name, RTLD_NOW | RTLD_LOCAL | flags)) return functions_of(library);
  }
  return {};
}

bool has_forked_without_exec() {
  // The flags are the seventh field after the command's name, which may hold spaces and parentheses.
  constexpr int kFieldsBeforeFlags = 6;
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string text;
  std::getline(std::ifstream("/proc/self/stat"), text, '\0');
  std::istringstream fields(text.substr(text.rfind(')') + 1));
  for (int i = 0; i < kFieldsBeforeFlags; ++i) fields >> text;
  unsigned flags = 0;
  fields >> flags;
  return (flags & kForkedWithoutExec) != 0;
}

/// A forked child has none of OpenMP's threads, whoever started them, and would wait for them for ever. The fork may
/// have come before this library was loaded.
std::atomic<bool> has_lost_threads = has_forked_without_exec() && open_runtime(RTLD_NOLOAD).parallel != nullptr;
[[maybe_unused]] const int kWatchesForks = ::pthread_atfork(nullptr, nullptr, [] { has_lost_threads = true; });

/// OpenMP's own default knows nothing of quotas.
int most_threads() {
  static const int most = std::getenv("OMP_NUM_THREADS") != nullptr ? std::numeric_limits<int>::max() : usable_cores();
  return most;
}

/// The calling thread keeps the largest that it has needed, so that a call neither allocates nor risks the stack. A
/// call borrows it, since a handler of a signal may make another call meanwhile.
class Scratch {
 public:
  explicit Scratch(std::int64_t bytes) {
    if (bytes == 0) return;
    held_ = std::exchange(kept(), {});
    if (bytes <= held_.bytes) return;
    held_ = {};
    held_.memory.reset(static_cast<char*>(std::aligned_alloc(scratch_pitch(1), bytes)));
    if (!held_.memory) throw Error(fmt::format("there is no memory for {} bytes of a kernel's scratch space", bytes));
    held_.bytes = bytes;
  }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (held_.memory) kept() = std::move(held_);
  }

  char* get() const { return held_.memory.get(); }

 private:
  struct Held {
    std::unique_ptr<char, void (*)(void*)> memory{nullptr, std::free};
    std::int64_t bytes = 0;
  };

  static Held& kept() {
    thread_local Held held;
    return held;
  }

  Held held_;
};

int poll() { return is_interrupted() ? 1 : 0; }

/// Blocks that nobody has taken yet. It has a cache line to itself.
struct alignas(64) Range {
  std::atomic<std::int64_t> next;
  std::int64_t end;
};

}  // namespace

OpenMp OpenMp::find() { return open_runtime(0); }

/// Each thread starts on a range of blocks of its own, whose data its cache may still hold from the last call. Then it
/// helps with the others' ranges, since cores differ in speed and in what else they have to do.
struct Grid::Run {
  void work(int thread) const {
    const bool polls = blocks > kWorkBetweenPolls / grid.work_of_block_;
    for (int turn = 0; turn < threads; ++turn) {
      Range& range = ranges[(thread + turn) % threads];
      while (range.next.load(std::memory_order_relaxed) < range.end) {
        if (polls && is_interrupted()) return;
        const std::int64_t first = range.next.fetch_add(batch, std::memory_order_relaxed);
        entry(parameters, first, std::min(first + batch, range.end), scratch + thread * grid.scratch_pitch_, poll);
      }
    }
  }

  /// Only the calling thread learns of an interruption, and it would not at OpenMP's barrier.
  void await_others() const {
    using namespace std::chrono_literals;
    const auto start = std::chrono::steady_clock::now();
    while (finished < grid.openmp_.team_size() - 1 && !is_interrupted())
      std::chrono::steady_clock::now() - start < 10ms ? std::this_thread::yield() : std::this_thread::sleep_for(100us);
  }

  static void take_part(void* argument) {
    Run& run = *static_cast<Run*>(argument);
    run.finished.load(std::memory_order_acquire);
    const int thread = run.grid.openmp_.thread_number();
    const Interruptible::Helper helper(run.caller);
    run.work(thread);
    if (thread != 0) {
      ++run.finished;
    } else if (run.caller != nullptr && run.grid.work_of_block_ > kWorkBetweenPolls) {
      run.await_others();
    }
  }

  void on_all_threads() {
    // These accesses to `finished` repeat the order that OpenMP gives, which ThreadSanitizer cannot see.
    finished.store(0, std::memory_order_release);
    grid.openmp_.parallel(take_part, this, threads, 0);
    finished.load(std::memory_order_acquire);
  }

  const Grid& grid;
  Entry entry;
  void** parameters;
  int threads;
  std::int64_t blocks, batch;
  char* scratch;
  Range* ranges;
  Interruptible* caller = Interruptible::current();
  /// Counts the threads other than the calling one.
  alignas(64) std::atomic<int> finished = 0;
};

Grid::Grid(std::int64_t shared_bytes, std::int64_t work_of_block)
    : scratch_pitch_(scratch_pitch(shared_bytes)), work_of_block_(work_of_block) {}

void Grid::run(Entry entry, void** parameters, std::int64_t blocks) const {
  if (blocks <= 1) {
    entry(parameters, 0, blocks, Scratch(scratch_pitch_).get(), poll);
    // A poll reads the clock, which the shortest calls would notice.
    if (work_of_block_ > kWorkWorthAPoll) check_interruption();
    return;
  }
  std::call_once(finds_openmp_, [&] { openmp_ = OpenMp::find(); });
  // Even for few blocks the team is as large as everybody else's, since OpenMP ends the threads that a team leaves out.
  const bool is_alone = openmp_.parallel == nullptr || has_lost_threads;
  const int threads = is_alone ? 1 : std::min(openmp_.max_threads(), most_threads());
  const Scratch scratch(threads * scratch_pitch_ + scratch_pitch(threads * std::int64_t{sizeof(Range)}));
  auto* const ranges = reinterpret_cast<Range*>(scratch.get() + threads * scratch_pitch_);
  for (std::int64_t t = 0, first = 0; t < threads; ++t) {
    const std::int64_t end = first + blocks / threads + (t < blocks % threads ? 1 : 0);
    new (ranges + t) Range{std::exchange(first, end), end};
  }
  const std::int64_t batch = std::min(blocks / 32 / threads + 1, ceil_div(kWorkBetweenPolls, work_of_block_));
  Run run{*this, entry, parameters, threads, blocks, batch, scratch.get(), ranges};
  threads == 1 ? run.work(0) : run.on_all_threads();
  check_interruption();
}

}  // namespace tc::cpu
