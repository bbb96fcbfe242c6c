#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tc/kernel/builder.h"
#include "tc/runtime/device.h"

namespace tc::test {

using Values = std::vector<Scalar>;

/// `value` cast to `type`.
Scalar number(Type type, double value);
Values generate(Type type, std::int64_t count, const std::function<double(std::int64_t)>& element);
std::vector<double> doubles(const Values& values);

/// A kernel under construction, with the arrays that it will run on.
class TestKernel : public kernel::Builder {
 public:
  TestKernel(const kernel::Grid& grid, const kernel::Extents& block) : Builder("tc_test_kernel", grid, block) {}

  int add_array(std::string name, Values values, kernel::Space space = kernel::Space::Global);
  /// Adds an array that starts unwritten.
  int add_output(std::string name, Type type, std::int64_t elements);

  Expr get(int buffer, const Expr& index) { return load(buffer, index, 1, make_bool(true))[0]; }
  void put(int buffer, const Expr& index, const Expr& value) { store(buffer, index, {value}, make_bool(true)); }
  /// The thread's number in a one-dimensional grid.
  Expr global_thread() const;

  /// Finishes the kernel and runs it. If the device can only compile it, the test is skipped and the result is false.
  bool run_on(const Device& device, int min_blocks = 0);

  const Values& array(int buffer) const { return arrays_[buffer]; }
  std::int32_t status() const { return status_; }
  const std::string& source() const { return source_; }

 private:
  std::vector<Values> arrays_;
  std::string source_;
  std::int32_t status_ = 0;
};

/// Whether the device has hardware behind it. If not, the test is skipped.
bool can_run(const Device& device);

/// What every back end promises. Each one's test program instantiates it.
class BackEnd : public testing::TestWithParam<std::shared_ptr<const Device> (*)()> {
 protected:
  bool is_gpu() const { return device_->target().is_gpu(); }
  /// A warp, or a CPU's one thread.
  std::int64_t warp() const { return is_gpu() ? kWarpSize : 1; }

  std::shared_ptr<const Device> device_ = GetParam()();
};

/// The types of the language.
std::vector<Type> tensor_types();

}  // namespace tc::test
