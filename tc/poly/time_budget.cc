#include "tc/poly/time_budget.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <ctime>
#include <mutex>
#include <thread>

#include "tc/base/error.h"
#include "tc/poly/isl.h"

namespace tc::poly {
namespace {

using std::chrono::nanoseconds;

constexpr std::chrono::seconds kKeptForQuickQuestions{1};

/// Interrupts the isl context of the thread that made it, once that thread has used `limit` of processor time.
class Watchdog {
 public:
  explicit Watchdog(nanoseconds limit) : context_(context().get()) {
    pthread_getcpuclockid(pthread_self(), &clock_);
    start_ = now();
    thread_ = std::thread([this, limit] { watch(limit); });
  }
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  ~Watchdog() {
    {
      const std::lock_guard lock(mutex_);
      done_ = true;
    }
    wake_.notify_one();
    thread_.join();
    isl_ctx_resume(context_);
    isl_ctx_reset_error(context_);
  }

  nanoseconds used() const { return now() - start_; }
  bool has_interrupted() const { return isl_ctx_aborted(context_) != 0; }

 private:
  nanoseconds now() const {
    timespec time{};
    clock_gettime(clock_, &time);
    return std::chrono::seconds(time.tv_sec) + nanoseconds(time.tv_nsec);
  }

  void watch(nanoseconds limit) {
    std::unique_lock lock(mutex_);
    while (!wake_.wait_for(lock, limit - used(), [this] { return done_; })) {
      if (used() >= limit) return isl_ctx_abort(context_);
    }
  }

  isl_ctx* context_;
  clockid_t clock_{};
  nanoseconds start_{};
  std::mutex mutex_;
  std::condition_variable wake_;
  bool done_ = false;
  std::thread thread_;
};

}  // namespace

bool TimeBudget::finishes(const std::function<void()>& work, bool must_be_quick) {
  if (left_ <= nanoseconds::zero()) return false;
  const nanoseconds quick = std::min<nanoseconds>(left_, kQuick);
  const Watchdog watchdog(must_be_quick ? quick : std::max(quick, left_ - kKeptForQuickQuestions));
  bool finished = false;
  // An interruption can surface as any error, or as none where isl passes over a step that failed.
  try {
    work();
    finished = !watchdog.has_interrupted();
  } catch (const isl::exception& failure) {
    const bool too_large = dynamic_cast<const isl::exception_quota*>(&failure) != nullptr;
    if (!too_large && !watchdog.has_interrupted()) internal_error(failure.what());
  }
  left_ -= watchdog.used();
  return finished;
}

}  // namespace tc::poly
