// A worker for the tuner's tests, whose device spoils every kernel but the default ones in the way that its argument
// names.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "tc/autotuner/workers/serve.h"
#include "test/core/support.h"

namespace tc::test {
namespace {

struct KernelOf : LoadedKernel {
  explicit KernelOf(std::function<void(std::span<void*>, Stream)> action) : action(std::move(action)) {}
  void launch(const Launch& /*launch*/, std::span<void*> parameters, Stream stream) const override {
    action(parameters, stream);
  }

  std::function<void(std::span<void*>, Stream)> action;
};

class SpoiltDevice : public ForwardingDevice {
 public:
  SpoiltDevice(std::shared_ptr<const Device> real, std::string mode)
      : ForwardingDevice(std::move(real)), mode_(std::move(mode)) {}

  bool on_host() const override { return mode_ != "remote"; }

  std::unique_ptr<LoadedKernel> load(const Launch& launch, const std::string& binary) const override {
    if (!launched_) defaults_.insert(binary);
    const bool is_default = defaults_.contains(binary);
    out_of_luck_ = !loaded_.insert(binary).second && mode_ == "lucky";
    const std::shared_ptr<LoadedKernel> real = ForwardingDevice::load(launch, binary);
    const auto output = std::ranges::find(launch.arguments, 1) - launch.arguments.begin();
    return std::make_unique<KernelOf>([=, this](std::span<void*> parameters, Stream stream) {
      launched_ = true;
      last_was_default_ = is_default;
      if (is_default || mode_ == "favour" || mode_ == "lucky" || mode_ == "remote")
        return real->launch(launch, parameters, stream);
      if (mode_ == "hang") ::pause();
      if (mode_ == "crash") std::abort();
      if (mode_ == "idle") return;
      real->launch(launch, parameters, stream);
      if (output == std::ssize(launch.arguments)) return;
      (*static_cast<float**>(parameters[output]))[mode_ == "wrong-deep" ? 70'000 : 3] += 100;
    });
  }

  /// Any candidate beats the default, whatever else the machine is doing; one that is "lucky" only when first loaded.
  std::vector<double> time(const std::function<void(Stream)>& work, int samples) const override {
    work(nullptr);
    return std::vector<double>(samples, last_was_default_  ? 1e6
                                        : out_of_luck_     ? 1.1e6
                                        : mode_ == "lucky" ? 0.9e6
                                                           : 1e5);
  }

 private:
  std::string mode_;
  mutable std::set<std::string> defaults_, loaded_;
  mutable bool launched_ = false, last_was_default_ = false, out_of_luck_ = false;
};

}  // namespace
}  // namespace tc::test

int main(int count, char** words) {
  return tc::autotuner::serve([&](const tc::DeviceName& name) -> std::shared_ptr<const tc::Device> {
    auto real = tc::open_device(name.name, name.target);
    return count < 2 ? real : std::make_shared<tc::test::SpoiltDevice>(real, words[1]);
  });
}
