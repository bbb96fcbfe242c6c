#include "tc/core/intervals.h"

#include <algorithm>
#include <array>
#include <future>

#include "tc/base/system/interruption.h"
#include "tc/base/system/stack.h"
#include "tc/core/symbols.h"
#include "tc/lang/syntax/limits.h"
#include "tc/program/parameters.h"

namespace tc {
namespace {

using Kind = Parameter::Kind;

constexpr std::int64_t kEndOfFirstBucket = 16;
/// The quarters of a bucket get kernels of their own if they take less than this share of the time.
constexpr double kWorthAKernel = 0.95;
/// Work takes a few microseconds if its arrays have at most so many bytes, and its statements so many points for each.
constexpr double kFewBytesOnGpu = 5e6, kFewBytesOnCpu = 1e5, kPointsPerByte = 64;

bool has_bucket(const Parameter& parameter) {
  return parameter.kind != Kind::Stride && parameter.likely > 0 && parameter.values == bucket_of(parameter.likely);
}

/// Each ends at 1.33 or 1.5 times its start. A bucket is taken at the middle of this one.
constexpr int kQuarters = 4, kTypicalQuarter = 2;

Interval quarter_of(const Interval& bucket, int quarter) {
  constexpr std::array<std::int64_t, kQuarters + 1> kEighths{2, 3, 4, 6, 8};
  const std::int64_t eighth = ceil_div(bucket.high, 8);
  return {quarter == 0 ? bucket.low : kEighths[quarter] * eighth + 1,
          std::min(kEighths[quarter + 1] * eighth, bucket.high)};
}

/// Moves the likely value to the middle of an interval: to an odd multiple of the divisor, since most values leave
/// ragged edges.
void centre_on(Parameter& parameter, const Interval& values) {
  const std::int64_t middle = ((values.low + values.high) / 2 / parameter.divisor | 1) * parameter.divisor;
  if (values.contains({middle, middle})) parameter.likely = middle;
}

bool have_same_blocks(const Generalised& a, const Generalised& b) {
  return std::ranges::equal(a.def.lowered.list.launches, b.def.lowered.list.launches, {}, &Launch::block,
                            &Launch::block);
}

double time_of(const Generalised& general) { return general.def.lowered.microseconds; }

bool is_in_an_extent(const Program& program) {
  return std::ranges::any_of(program.statements, [](const Statement& statement) {
    return !std::ranges::all_of(extents_of(statement.all_axes()), &Extent::is_fixed);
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
      : def_(def), signature_(signature), settings_(settings), device_(device), symbols_(symbols_of(def, signature)) {
    for (std::size_t i = 0; i < signature.parameters.size(); ++i) {
      if (has_bucket(signature.parameters[i])) bucketed_.push_back(i);
    }
  }

  std::vector<Generalised> run(Latitude latitude) const {
    Signature whole = signature_;
    for (const std::size_t i : bucketed_) {
      if (latitude.likely_values)
        centre_on(whole.parameters[i], quarter_of(whole.parameters[i].values, kTypicalQuarter));
    }
    std::vector<Generalised> found = !latitude.intervals      ? made_of({whole})
                                     : has_little_work(whole) ? from_one_if_as_fast(whole)
                                                              : in_quarters_if_faster(whole);
    // Sizes that depend on each other may have no typical values.
    if (!bring_forward(found)) found = made_of({signature_});
    if (bring_forward(found)) return found;
    // Bounds may pass a limit, such as that of a grid, elsewhere in a bucket.
    Signature narrow = signature_;
    for (const std::size_t i : bucketed_) {
      Parameter& parameter = narrow.parameters[i];
      parameter.values = {std::max(parameter.values.low, parameter.likely * 3 / 4),
                          std::min(parameter.values.high, parameter.likely * 5 / 4 + 1)};
    }
    found = {lowered(narrow)};
    if (!bring_forward(found)) throw Error("these arrays would not meet the guard");
    return found;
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
      for (const Statement& statement : program.statements) points += most_points_of(statement.all_axes());
    } catch (const Error&) {
      return false;
    }
    return bytes <= most && points <= kPointsPerByte * most;
  }

  std::vector<Generalised> from_one_if_as_fast(const Signature& whole) const {
    Signature from_one = whole;
    for (const std::size_t i : bucketed_) from_one.parameters[i].values.low = 1;
    std::vector<Generalised> both =
        made_of(from_one.parameters == whole.parameters ? std::vector{whole} : std::vector{from_one, whole});
    if (both.size() == 2) both.erase(both.begin() + (time_of(both[0]) * kWorthAKernel < time_of(both[1]) ? 1 : 0));
    return both;
  }

  /// Cuts the bucket of a parameter whose bound shapes the kernels, as it does for a row that is held in registers, or
  /// whose small values call for other kernels, as the rows of a product with few tiles do.
  std::vector<Generalised> in_quarters_if_faster(const Signature& whole) const {
    const auto cut = [&](std::size_t i, int quarter) {
      Signature signature = whole;
      Parameter& parameter = signature.parameters[i];
      centre_on(parameter, parameter.values = quarter_of(parameter.values, quarter));
      return signature;
    };
    std::vector probes{whole};
    std::vector<std::size_t> large;
    std::ranges::copy_if(bucketed_, std::back_inserter(large), [&](std::size_t i) {
      return whole.parameters[i].values.high >= 16 * whole.parameters[i].divisor && whole.parameters[i].values.low > 1;
    });
    for (const std::size_t i : large) {
      for (int quarter = 0; quarter < kQuarters; ++quarter) probes.push_back(cut(i, quarter));
    }
    std::vector<Generalised> made = made_of(probes);
    if (made.size() < probes.size()) return made;
    for (auto quarters = made.begin() + 1; quarters != made.end(); quarters += kQuarters) {
      const Generalised& typical = quarters[kTypicalQuarter];
      if (!have_same_blocks(quarters[0], made[0]) ||
          time_of(typical) <= time_of(made[0]) * (have_same_blocks(typical, made[0]) ? kWorthAKernel : 1))
        return {std::make_move_iterator(quarters), std::make_move_iterator(quarters + kQuarters)};
    }
    made.resize(1);
    return made;
  }

  /// Puts kernels that are right for the call first. Returns whether there are any.
  bool bring_forward(std::vector<Generalised>& found) const {
    const auto right = std::ranges::find_if(found, [&](const Generalised& general) {
      return for_call(general.def.lowered.list, signature_, symbols_).has_value();
    });
    if (right != found.end()) std::iter_swap(found.begin(), right);
    return right != found.end();
  }

  Generalised lowered(const Signature& signature) const {
    return {signature, print_def(specialise_def(def_, signature), settings_, device_)};
  }

  /// Lowers them side by side, and leaves out those that fail.
  std::vector<Generalised> made_of(const std::vector<Signature>& signatures) const {
    std::vector<std::future<Generalised>> futures;
    for (const Signature& signature : signatures) {
      futures.push_back(std::async(futures.empty() ? std::launch::deferred : std::launch::async,
                                   [&, caller = Interruptible::current()] {
                                     const Interruptible::Helper helper(caller);
                                     Generalised general;
                                     with_large_stack([&] { general = lowered(signature); });
                                     return general;
                                   }));
    }
    std::vector<Generalised> made;
    for (std::future<Generalised>& future : futures) {
      try {
        made.push_back(future.get());
      } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the last attempt gives the reason
      }
    }
    return made;
  }

  const lang::CheckedDef& def_;
  const Signature& signature_;
  const Settings& settings_;
  const Device& device_;
  std::vector<Parameter> symbols_;
  /// The positions of the parameters that came with a bucket.
  std::vector<std::size_t> bucketed_;
};

}  // namespace

Interval bucket_of(std::int64_t value) {
  Interval bucket{1, kEndOfFirstBucket};
  while (bucket.high < std::min(value, lang::kMaxSize))
    bucket = {bucket.high + 1, std::min(4 * bucket.high, lang::kMaxSize)};
  return bucket;
}

std::vector<Generalised> generalise(const lang::CheckedDef& def, Signature signature, const Settings& settings,
                                    const Device& device, Latitude latitude) {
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
