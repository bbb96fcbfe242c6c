#include "tc/autotuner/workers/reference.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "tc/base/arithmetic.h"

namespace tc::autotuner {
namespace {

constexpr std::size_t kScaleSamples = 4096;
/// In tolerances. A nudge moves an output that is smooth in the inputs by less.
constexpr double kJump = 16;

double tolerance_of(Type type) {
  switch (type) {
    case Type::Float8E4M3: return 0.15;
    case Type::Float8E5M2: return 0.3;
    case Type::BFloat16: return 2e-2;
    case Type::Half: return 4e-3;
    case Type::Float: return 6e-4;
    case Type::Double: return 1e-10;
    default: return 0;
  }
}

/// Subnormal results may be rounded coarsely, or be 0.
double negligible(Type type) {
  if (is_8_bit_float(type)) return type == Type::Float8E4M3 ? 0x1p-9 : 0x1p-16;
  if (type == Type::Half) return 0x1p-23;
  return type == Type::Double ? std::numeric_limits<double>::min() : std::numeric_limits<float>::min();
}

std::vector<float> all_values_of(Type type) {
  std::vector<float> values(1 << 16);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto bits = static_cast<std::uint16_t>(i);
    values[i] = static_cast<float>(load_scalar(type, &bits).real);
  }
  return values;
}

/// The offset of the first pair of elements that `agree` refuses, or else the size.
template <class Stored, class Agree>
std::size_t scan(std::string_view got, const char* want, const Agree& agree) {
  for (std::size_t at = 0; at < got.size(); at += sizeof(Stored)) {
    Stored a, b;
    std::memcpy(&a, got.data() + at, sizeof a);
    std::memcpy(&b, want + at, sizeof b);
    if (!agree(a, b)) return at;
  }
  return got.size();
}

/// `infinity` is that value's bits.
template <class Bits>
void nudge_by(Bits step, Bits infinity, std::string& bytes, std::uint64_t seed, bool opposite) {
  std::mt19937_64 random(seed);
  std::uint64_t directions = 0;
  for (std::size_t i = 0; i < bytes.size() / sizeof(Bits); ++i, directions >>= 1) {
    if (i % 64 == 0) directions = opposite ? ~random() : random();
    Bits bits;
    std::memcpy(&bits, &bytes[i * sizeof bits], sizeof bits);
    const Bits magnitude = bits & std::numeric_limits<Bits>::max() >> 1;
    if (magnitude >= step && magnitude < infinity - step) bits = directions & 1 ? bits + step : bits - step;
    std::memcpy(&bytes[i * sizeof bits], &bits, sizeof bits);
  }
}

long double value_at(Type type, const char* element) {
  const Scalar scalar = load_scalar(type, element);
  if (is_floating(type)) return scalar.real;
  if (type == Type::UInt64) return static_cast<long double>(static_cast<std::uint64_t>(scalar.integer));
  return static_cast<long double>(scalar.integer);
}

}  // namespace

void nudge(Type type, std::string& bytes, std::uint64_t seed, bool opposite) {
  // Nudges of opposite signs mostly cancel in a long sum, and what is left must still exceed its rounding errors.
  if (type == Type::Half) nudge_by<std::uint16_t>(1, 0x7c00, bytes, seed, opposite);
  if (type == Type::BFloat16) nudge_by<std::uint16_t>(1, 0x7f80, bytes, seed, opposite);
  if (type == Type::Float) nudge_by<std::uint32_t>(1 << 12, 0x7f80'0000, bytes, seed, opposite);
  if (type == Type::Double) nudge_by<std::uint64_t>(1 << 18, 0x7ff0ULL << 48, bytes, seed, opposite);
}

double tolerance_of(const LaunchList& list, bool allow_tf32) {
  double tolerance = allow_tf32 ? tolerance_of(Type::Half) : 0;
  for (const BufferSlot& slot : list.buffers) {
    const bool is_only_read = is_8_bit_float(slot.layout.type) && slot.role == Role::Input && !slot.inout;
    // Sums of their products may be about as short as a half.
    tolerance = std::max(tolerance, tolerance_of(is_only_read ? Type::Half : slot.layout.type));
  }
  return tolerance;
}

Reference::Reference(Type type, std::string bytes, double tolerance)
    : type_(type), bytes_(std::move(bytes)), tolerance_(tolerance) {
  if (!is_floating(type)) return;
  // A quantile, since a few huge values would let a mean excuse everything else. The odd step avoids one column.
  const std::size_t size = size_of(type), step = (bytes_.size() / size / kScaleSamples | 1) * size;
  std::vector<double> magnitudes;
  for (std::size_t at = 0; at < bytes_.size(); at += step) {
    const double value = std::abs(load_scalar(type, &bytes_[at]).real);
    if (std::isfinite(value) && value != 0) magnitudes.push_back(value);
  }
  std::ranges::sort(magnitudes);
  if (!magnitudes.empty()) scale_ = magnitudes[(magnitudes.size() - 1) * 3 / 4];
}

void Reference::admit(std::string_view other) {
  const std::size_t size = size_of(type_);
  for (std::size_t at = 0;
       (at += find_difference(static_cast<std::int64_t>(at), other.substr(at), kJump)) < other.size(); at += size) {
    const long double value = value_at(type_, &other[at]);
    if (!std::isfinite(value)) continue;
    if (low_.empty()) low_ = high_ = bytes_;
    if (value < value_at(type_, &low_[at])) other.copy(&low_[at], size, at);
    if (value > value_at(type_, &high_[at])) other.copy(&high_[at], size, at);
  }
}

bool Reference::is_admitted(std::int64_t offset, const char* element) const {
  if (low_.empty()) return false;
  const long double low = value_at(type_, &low_[offset]), high = value_at(type_, &high_[offset]);
  const long double slack = is_floating(type_) ? tolerance_ * (std::max(-low, high) + scale_) : 0;
  const long double value = value_at(type_, element);
  return low < high && std::isfinite(slack) && low - slack <= value && value <= high + slack;
}

std::optional<std::string> Reference::find_mismatch(std::int64_t offset, std::string_view piece) const {
  if (piece == std::string_view(bytes_).substr(offset, piece.size())) return {};
  for (std::int64_t at = 0;; at += size_of(type_)) {
    at += static_cast<std::int64_t>(find_difference(offset + at, piece.substr(at), 1));
    if (at == std::ssize(piece)) return {};
    if (is_admitted(offset + at, &piece[at])) continue;
    return fmt::format("element {} is {}, not {}", (offset + at) / size_of(type_),
                       to_string(load_scalar(type_, &piece[at])), to_string(load_scalar(type_, &bytes_[offset + at])));
  }
}

std::size_t Reference::find_difference(std::int64_t offset, std::string_view piece, double factor) const {
  const char* const want = bytes_.data() + offset;
  const double tolerance = factor * tolerance_, slack = tolerance * scale_ + negligible(type_);
  const auto close = [&](double a, double b) {
    if (std::isfinite(b)) return std::abs(a - b) <= tolerance * std::abs(b) + slack;
    return a == b || (std::isnan(a) && std::isnan(b));
  };
  if (is_8_bit_float(type_)) {
    return scan<std::uint8_t>(piece, want, [&](std::uint8_t a, std::uint8_t b) {
      return a == b || close(load_scalar(type_, &a).real, load_scalar(type_, &b).real);
    });
  }
  if (is_16_bit_float(type_)) {
    static const std::vector<float> halves = all_values_of(Type::Half), bfloats = all_values_of(Type::BFloat16);
    const std::vector<float>& values = type_ == Type::Half ? halves : bfloats;
    return scan<std::uint16_t>(piece, want,
                               [&](std::uint16_t a, std::uint16_t b) { return a == b || close(values[a], values[b]); });
  }
  if (is_floating(type_))
    return type_ == Type::Float ? scan<float>(piece, want, close) : scan<double>(piece, want, close);
  return scan<char>(piece, want, std::equal_to{}) / size_of(type_) * size_of(type_);
}

}  // namespace tc::autotuner
