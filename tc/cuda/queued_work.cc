#include "tc/cuda/queued_work.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <set>
#include <unordered_map>
#include <vector>

#include "tc/cuda/timing.h"

namespace tc::cuda {
namespace {

/// Unlike its handle, which a later stream may get, it names one stream for good.
using StreamId = unsigned long long;
/// What one owner's work needs.
using Resources = std::shared_ptr<std::vector<Memory>>;

constexpr StreamId kLegacyStream = ~StreamId{0};
constexpr int kCallsWithEvents = 8;
constexpr std::size_t kMostEventsUnasked = 1024, kMostStreamsCounted = 1024;

bool is_legacy(Stream stream) { return reinterpret_cast<std::uintptr_t>(stream) <= 1; }

bool is_capturing(Stream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return !is_legacy(stream) && driver().capture_status(as_cuda(stream), &status) == 0 &&
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

StreamId id_of(Stream stream) {
  if (is_legacy(stream)) return kLegacyStream;
  // Before CUDA 12 streams have no ids, so each call counts as the first on its stream.
  static std::atomic<StreamId> unknown = kLegacyStream;
  StreamId id = 0;
  return driver().stream_id != nullptr && driver().stream_id(as_cuda(stream), &id) == 0 ? id : --unknown;
}

}  // namespace

class Backlog {
 public:
  explicit Backlog(CUcontext context) : context(context) {}

  /// The caller holds `mutex`, and has just used the stream. What no event stands for yet waits for this one.
  void record_event(StreamId id, Stream stream) {
    const ResourceScope scope(context);
    CUevent event = nullptr;
    if (driver().event_create(&event, CU_EVENT_DISABLE_TIMING) != 0) return;
    if (driver().event_record(event, as_cuda(stream)) != 0) return void(driver().event_destroy(event));
    recorded_[id].push_back({event, std::move(unrecorded.extract(id).mapped())});
    if (++events_unasked_ >= kMostEventsUnasked) query_events();
  }

  void release_finished() {
    // A forked child can use nothing of its parent's GPU.
    if (::getpid() != process_) return;
    std::set<Resources> finished;
    const std::lock_guard lock(mutex);
    query_events();
    finished.swap(finished_);
  }

  const CUcontext context;
  std::mutex mutex;
  /// For each stream, what is needed by work that no event follows yet.
  std::unordered_map<StreamId, std::vector<Resources>> unrecorded;
  /// A graph launches kernels unseen, and may outlive any owner.
  std::set<Resources> captured;

 private:
  struct Mark {
    CUevent event;
    std::vector<Resources> needed;
  };

  /// It releases nothing, since unloading may wait for the GPU and a call must not.
  void query_events() {
    events_unasked_ = 0;
    if (recorded_.empty()) return;
    const ResourceScope scope(context);
    for (auto& [id, marks] : recorded_) {
      for (; !marks.empty() && driver().event_query(marks.front().event) == 0; marks.pop_front()) {
        driver().event_destroy(marks.front().event);
        finished_.insert(marks.front().needed.begin(), marks.front().needed.end());
      }
    }
    std::erase_if(recorded_, [](const auto& entry) { return entry.second.empty(); });
  }

  const pid_t process_ = ::getpid();
  std::unordered_map<StreamId, std::deque<Mark>> recorded_;
  std::set<Resources> finished_;
  std::size_t events_unasked_ = 0;
};

namespace {

class WorkOfOwner final : public QueuedWork {
 public:
  explicit WorkOfOwner(Backlog& backlog) : backlog_(backlog) { backlog.release_finished(); }

  ~WorkOfOwner() override {
    {
      const std::lock_guard lock(backlog_.mutex);
      for (const auto& [id, calls] : calls_) {
        if (calls > kCallsWithEvents) backlog_.unrecorded[id].push_back(resources_);
      }
    }
    resources_.reset();
    backlog_.release_finished();
  }

  void keep(Memory resource) override {
    const std::lock_guard lock(backlog_.mutex);
    if (std::ranges::count(*resources_, resource) == 0) resources_->push_back(std::move(resource));
  }

  void note(Stream stream) override {
    if (is_being_timed(stream)) return;
    // The handle of a thread's own default stream means nothing without a context.
    const ContextScope scope(backlog_.context);
    const bool is_captured = is_capturing(stream);
    const StreamId id = is_captured ? 0 : id_of(stream);
    const std::lock_guard lock(backlog_.mutex);
    if (is_captured) return void(backlog_.captured.insert(resources_));
    if (count_call(id) <= kCallsWithEvents) backlog_.unrecorded[id].push_back(resources_);
    if (backlog_.unrecorded.contains(id)) backlog_.record_event(id, stream);
  }

 private:
  int count_call(StreamId id) {
    // A server may make a stream for each request. Those whose calls all have events can be forgotten.
    if (calls_.size() >= forget_at_) {
      std::erase_if(calls_, [](const auto& entry) { return entry.second <= kCallsWithEvents; });
      forget_at_ = 2 * calls_.size() + kMostStreamsCounted;
    }
    int& calls = calls_[id];
    return calls > kCallsWithEvents ? calls : ++calls;
  }

  Backlog& backlog_;
  Resources resources_ = std::make_shared<std::vector<Memory>>();
  std::unordered_map<StreamId, int> calls_;
  std::size_t forget_at_ = kMostStreamsCounted;
};

}  // namespace

Backlog* make_backlog(CUcontext context) { return new Backlog(context); }

std::unique_ptr<QueuedWork> follow_work(Backlog& backlog) { return std::make_unique<WorkOfOwner>(backlog); }

}  // namespace tc::cuda
