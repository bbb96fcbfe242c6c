#include "tc/core/intervals.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <future>

#include "tc/base/system/interruption.h"
#include "tc/base/system/stack.h"
#include "tc/core/symbols.h"
#include "tc/lang/limits.h"
#include "tc/program/parameters.h"

namespace tc {
namespace {

using Kind = Parameter::Kind;

constexpr std::int64_t kEndOfFirstBucket = 16;
/// Half a bucket gets kernels of its own if they take less than this share of the time.
constexpr double kWorthAKernel = 0.95;
/// Work takes a few microseconds if its arrays have at most so many bytes, and its statements so many points for each.
constexpr double kFewBytesOnGpu = 5e6, kFewBytesOnCpu = 1e5, kPointsPerByte = 64;

bool has_bucket(const Parameter& parameter) {
  return parameter.kind != Kind::Stride && parameter.likely > 0 && parameter.values == bucket_of(parameter.likely);
}

Interval half_bucket_of(std::int64_t value) {
  if (value <= kEndOfFirstBucket) return bucket_of(value);
  const auto end = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
  return {end / 2 + 1, std::min(end, lang::kMaxSize)};
}

/// An odd multiple of the divisor, since most values leave ragged edges.
std::int64_t typical_value(const Parameter& parameter) {
  const Interval half = half_bucket_of(parameter.likely);
  const std::int64_t value = (half.high * 7 / 10 / parameter.divisor | 1) * parameter.divisor;
  return half.contains({value, value}) ? value : parameter.likely;
}

bool is_in_an_extent(const Program& program) {
  return std::ranges::any_of(program.statements, [](const Statement& statement) {
    return !std::ranges::all_of(extents_of(statement.axes), &Extent::is_fixed);
  });
}

/// A scalar that is only a value, such as a seed or a position, gets as much of its type as the def allows.
std::optional<Interval> interval_of_scalar(const lang::CheckedDef& def, Signature signature, Parameter scalar) {
  const Type type = signature.inputs[scalar.id].layout.type;
  const Interval held = make_variable(0, {}, type)->range;
  for (const std::int64_t limit : {Interval::kUnbounded - 1, std::int64_t{1} << 48, std::int64_t{1} << 29}) {
    scalar.values = {is_unsigned(type) ? 0 : std::max(held.low, -limit), std::min(held.high, limit)};
    if (!scalar.admits(scalar.likely)) break;
    signature.parameters = {scalar};
    try {
      if (is_in_an_extent(specialise_def(def, signature))) break;
      return scalar.values;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the def may do arithmetic on it
    }
  }
  return scalar.likely > 0 && scalar.likely <= lang::kMaxSize ? std::optional(bucket_of(scalar.likely)) : std::nullopt;
}

class Generaliser {
 public:
  Generaliser(const lang::CheckedDef& def, const Signature& signature, const Settings& settings, const Device& device)
      : def_(def), signature_(signature), settings_(settings), device_(device), symbols_(symbols_of(def, signature)) {}

  Generalised run(Latitude latitude) const {
    const auto in_halves = [](Parameter& parameter, const Parameter& given) {
      parameter.values = half_bucket_of(given.likely);
    };
    const auto typical = [](Parameter& parameter, const Parameter& given) { parameter.likely = typical_value(given); };
    const auto from_one = [](Parameter& parameter, const Parameter&) { parameter.values.low = 1; };
    const Signature wide = latitude.likely_values ? changed(signature_, typical) : signature_;
    const bool is_small = has_little_work(wide);
    std::future<std::optional<Generalised>> beside;
    if (latitude.intervals && std::ranges::any_of(signature_.parameters, has_bucket)) {
      beside = std::async(std::launch::async, [&, caller = Interruptible::current()] {
        const Interruptible::Helper helper(caller);
        return attempt(is_small ? changed(wide, from_one) : changed(wide, in_halves));
      });
    }
    std::optional<Generalised> best = attempt(wide);
    if (std::optional<Generalised> other = beside.valid() ? beside.get() : std::nullopt) {
      const double time = best ? best->def.lowered.microseconds : INFINITY;
      if (other->def.lowered.microseconds < (is_small ? time / kWorthAKernel : time * kWorthAKernel))
        return std::move(*other);
    }
    if (!best && wide.parameters != signature_.parameters) best = attempt(signature_);
    // Bounds may pass a limit, such as that of a grid, in the other half of a bucket.
    return best ? std::move(*best) : lowered(changed(signature_, in_halves));
  }

 private:
  /// Whether a call would take little more than its launches even at the ends of the intervals, and so has little to
  /// gain from kernels for smaller values.
  bool has_little_work(const Signature& signature) const {
    const double most = device_.target().is_gpu() ? kFewBytesOnGpu : kFewBytesOnCpu;
    double bytes = 0, points = 0;
    try {
      const Program program = specialise_def(def_, signature);
      for (const Tensor& tensor : program.tensors) {
        if (tensor.role != Role::Temporary)
          bytes += static_cast<double>(product_of(tensor.geometry().shape).bound()) * size_of(tensor.layout.type);
      }
      for (const Statement& statement : program.statements) points += most_points_of(statement.axes);
    } catch (const Error&) {
      return false;
    }
    return bytes <= most && points <= kPointsPerByte * most;
  }

  /// Applies the change to each parameter that came with a bucket.
  Signature changed(Signature signature, void (*change)(Parameter&, const Parameter&)) const {
    for (std::size_t i = 0; i < signature.parameters.size(); ++i) {
      if (has_bucket(signature_.parameters[i])) change(signature.parameters[i], signature_.parameters[i]);
    }
    return signature;
  }

  Generalised lowered(Signature signature) const {
    PrintedDef printed = print_def(specialise_def(def_, signature), settings_, device_);
    if (!for_call(printed.lowered.list, signature_, symbols_)) throw Error("these arrays would not meet the guard");
    return {std::move(signature), std::move(printed)};
  }

  std::optional<Generalised> attempt(Signature signature) const {
    std::optional<Generalised> made;
    try {
      with_large_stack([&] { made = lowered(std::move(signature)); });
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the last attempt gives the reason
    }
    return made;
  }

  const lang::CheckedDef& def_;
  const Signature& signature_;
  const Settings& settings_;
  const Device& device_;
  std::vector<Parameter> symbols_;
};

}  // namespace

Interval bucket_of(std::int64_t value) {
  Interval bucket{1, kEndOfFirstBucket};
  while (bucket.high < std::min(value, lang::kMaxSize))
    bucket = {bucket.high + 1, std::min(4 * bucket.high, lang::kMaxSize)};
  return bucket;
}

Generalised generalise(const lang::CheckedDef& def, Signature signature, const Settings& settings, const Device& device,
                       Latitude latitude) {
  const int count = static_cast<int>(signature.parameters.size());
  for (int position = 0; position < count; ++position) {
    Parameter& parameter = signature.parameters[position];
    if (parameter.values != Interval{}) continue;
    const std::optional<Interval> values = interval_of_scalar(def, signature, parameter);
    if (!values) throw MustBeFixed(std::set{position}, "no interval holds this value");
    parameter.values = *values;
  }
  std::set<int> all;
  for (int position = 0; position < count; ++position) all.insert(position);
  try {
    return Generaliser(def, signature, settings, device).run(latitude);
  } catch (const MustBeFixed& refusal) {
    // The program may have added strides of its own.
    std::set<int> culprits(refusal.parameters.begin(), refusal.parameters.lower_bound(count));
    throw MustBeFixed(culprits.empty() ? std::move(all) : std::move(culprits), refusal.what());
  } catch (const Error& error) {
    const std::string_view message = error.what();
    throw MustBeFixed(std::move(all), std::string(message.substr(0, message.find('\n'))));
  }
}

}  // namespace tc
