#include "test/back_ends/harness.h"

#include "tc/base/arithmetic.h"
#include "tc/cuda/device.h"
#include "tc/program/simplify.h"

namespace tc::test {
namespace {

void skip(const char* why) {
  if (!testing::Test::IsSkipped()) GTEST_SKIP() << why;
}

}  // namespace

Scalar number(Type type, double value) { return convert({Type::Double, 0, value}, type); }

Values generate(Type type, std::int64_t count, const std::function<double(std::int64_t)>& element) {
  Values values;
  for (std::int64_t i = 0; i < count; ++i) values.push_back(number(type, element(i)));
  return values;
}

std::vector<double> doubles(const Values& values) {
  std::vector<double> reals;
  for (const Scalar& value : values) reals.push_back(convert(value, Type::Double).real);
  return reals;
}

std::vector<Type> tensor_types() {
  std::vector<Type> types;
  for (int i = 0; i < static_cast<int>(Type::Index); ++i) types.push_back(static_cast<Type>(i));
  return types;
}

bool can_run(const Device& device) {
  if (device.on_host() || cuda::device_count() > 0) return true;
  skip("there is no GPU, so kernels are compiled but not run");
  return false;
}

int TestKernel::add_array(std::string name, Values values, kernel::Space space) {
  const int buffer = add_parameter({std::move(name), values[0].type, space, {0, std::ssize(values) - 1}});
  arrays_.resize(buffer);
  arrays_.push_back(std::move(values));
  return buffer;
}

int TestKernel::add_output(std::string name, Type type, std::int64_t elements) {
  return add_parameter({std::move(name), type, kernel::Space::Global, {0, elements - 1}});
}

Expr TestKernel::global_thread() const { return block_index() * thread_count() + thread_number(); }

bool TestKernel::run_on(const Device& device, int min_blocks) {
  const kernel::Kernel kernel = std::move(*this).finish(min_blocks);
  source_ = device.print(kernel);
  if (!device.on_host() && !cuda::can_compile()) {
    skip("there is no NVRTC, so kernels are only printed");
    return false;
  }
  const std::string binary = device.compile(kernel, source_);
  if (!can_run(device)) return false;

  const std::size_t count = kernel.buffers.size();
  arrays_.resize(count);
  std::vector<std::string> bytes(count);
  std::vector<Memory> memory(count);
  std::vector<void*> addresses(count);
  std::vector<void*> parameters;
  for (std::size_t i = 0; i < count; ++i) {
    const kernel::Buffer& buffer = kernel.buffers[i];
    const int size = size_of(buffer.type);
    bytes[i].resize(buffer.span.size() * size);
    for (std::size_t k = 0; k < arrays_[i].size(); ++k) store_scalar(arrays_[i][k], &bytes[i][k * size]);
    if (buffer.space == kernel::Space::Value) parameters.push_back(bytes[i].data());
    if (buffer.space != kernel::Space::Global) continue;
    memory[i] = device.allocate(std::ssize(bytes[i]));
    addresses[i] = memory[i].get();
    if (!arrays_[i].empty()) device.upload(addresses[i], bytes[i].data(), std::ssize(bytes[i]), nullptr);
    parameters.push_back(&addresses[i]);
  }
  const Memory status = device.allocate_status_word();
  void* status_address = status.get();
  if (kernel.can_fail) parameters.push_back(&status_address);

  const auto loaded = device.load(launch_of(kernel), binary);
  loaded->launch(launch_of(kernel), parameters, nullptr);
  device.synchronize(nullptr);
  status_ = *static_cast<std::int32_t*>(status_address);
  for (std::size_t i = 0; i < count; ++i) {
    if (!memory[i]) continue;
    device.download(bytes[i].data(), addresses[i], std::ssize(bytes[i]), nullptr);
    const Type type = kernel.buffers[i].type;
    arrays_[i].clear();
    for (std::size_t at = 0; at < bytes[i].size(); at += size_of(type))
      arrays_[i].push_back(load_scalar(type, &bytes[i][at]));
  }
  return true;
}

}  // namespace tc::test
