#include "tc/emulator/instructions/lanes.h"

#include <bit>

#include "tc/base/native_arithmetic.h"
#include "tc/base/special_functions.h"

namespace tc::emulator {
namespace {

template <class T>
using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

template <class T>
T decode(std::uint64_t bits) {
  return std::bit_cast<T>(static_cast<Bits<T>>(bits));
}

template <class T>
std::uint64_t encode(T value) {
  return std::bit_cast<Bits<T>>(value);
}

/// Sets each lane of the result to `function` of the same lane of the first three operands.
template <class Function>
void map_lanes(const Instruction& instruction, Register* registers, int width, Function function) {
  std::uint64_t* __restrict result = registers[instruction.result].data();
  const std::uint64_t* a = registers[instruction.operands[0]].data();
  const std::uint64_t* b = registers[instruction.operands[1]].data();
  const std::uint64_t* c = registers[instruction.operands[2]].data();
  for (int lane = 0; lane < width; ++lane) result[lane] = function(a[lane], b[lane], c[lane]);
}

template <Op kOp, class T>
void operate(const Instruction& instruction, Register* registers, int width, Mask /*active*/) {
  map_lanes(instruction, registers, width, [](std::uint64_t a, std::uint64_t b, std::uint64_t) -> std::uint64_t {
    if constexpr (std::integral<T> && (kOp == Op::Divide || kOp == Op::Modulo)) {
      // Many processors divide 32 bits several times faster than 64.
      const auto x = static_cast<std::uint32_t>(a);
      const auto y = static_cast<std::uint32_t>(b);
      if (x == a && y == b && y != 0) return kOp == Op::Divide ? x / y : x % y;
    }
    const T result = native::compute<kOp>(decode<T>(a), decode<T>(b));
    return kOp >= Op::Less ? result != 0 : encode(result);
  });
}

template <class From>
void cast(const Instruction& instruction, Register* registers, int width, Mask /*active*/) {
  const auto each = [&](auto function) {
    map_lanes(instruction, registers, width, [=](std::uint64_t a, auto...) { return function(decode<From>(a)); });
  };
  const Type type = instruction.type;
  if (type == Type::Float) return each([](From x) { return encode(static_cast<float>(x)); });
  if (type == Type::Double) return each([](From x) { return encode(static_cast<double>(x)); });
  if constexpr (std::same_as<From, float>) {
    if (type == Type::Float8E4M3) return each([](float x) { return tc_to_float8_e4m3(x); });
    if (type == Type::Float8E5M2) return each([](float x) { return tc_to_float8_e5m2(x); });
    if (type == Type::Half) return each([](float x) { return tc_to_half(x); });
    if (type == Type::BFloat16) return each([](float x) { return tc_to_bfloat16(x); });
  }
  if constexpr (std::integral<From>) {
    each([=](From x) { return native::wrap(type, x); });
  } else {
    each([=](From x) { return native::truncate(type, x); });
  }
}

template <auto kWiden>
void widen(const Instruction& instruction, Register* registers, int width, Mask /*active*/) {
  map_lanes(instruction, registers, width, [](std::uint64_t a, auto...) { return encode(kWiden(a)); });
}

template <class T>
void call(const Instruction& instruction, Register* registers, int width, Mask active) {
  const auto builtin = static_cast<Builtin>(instruction.detail);
  for (int lane = 0; lane < width; ++lane) {
    const auto x = [&](int operand) { return decode<T>(registers[instruction.operands[operand]][lane]); };
    const bool wanted = (active >> lane & 1) != 0;
    const T result = wanted ? native::call(builtin, x(0), x(1), x(2), x(3)) : 0;
    registers[instruction.result][lane] = encode(result);
  }
}

/// FMA is the one builtin that is hot enough for a loop of its own.
void float_fma(const Instruction& instruction, Register* registers, int width, Mask /*active*/) {
  map_lanes(instruction, registers, width, [](std::uint64_t a, std::uint64_t b, std::uint64_t c) {
    return encode(std::fma(decode<float>(a), decode<float>(b), decode<float>(c)));
  });
}

template <Opcode kOpcode>
void move_bits(const Instruction& instruction, Register* registers, int width, Mask /*active*/) {
  map_lanes(instruction, registers, width, [low = instruction.low](std::uint64_t a, std::uint64_t b, std::uint64_t c) {
    if (kOpcode == Opcode::ShiftRight) return encode(decode<std::int64_t>(a) >> low);
    if (kOpcode == Opcode::KeepBits) return a & low;
    if (kOpcode == Opcode::Pack) return (a & ((1U << low) - 1)) | (b & ((1U << low) - 1)) << low;
    if (kOpcode == Opcode::Select) return a != 0 ? b : c;
    return a;
  });
}

/// Calls `action` with a value of the host's type for computing on `type`.
template <class Action>
LaneFunction with_native_type(Type type, Action action) {
  if (type == Type::Float) return action(0.0F);
  if (type == Type::Double) return action(0.0);
  return type == Type::UInt64 ? action(std::uint64_t{0}) : action(std::int64_t{0});
}

}  // namespace

LaneFunction lane_function(const Instruction& instruction) {
  switch (instruction.opcode) {
    case Opcode::Operate:
      return with_native_type(instruction.type, [&]<class T>(T) {
        return native::with_operation(static_cast<Op>(instruction.detail),
                                      []<Op kOp>() -> LaneFunction { return operate<kOp, T>; });
      });
    case Opcode::Cast: {
      const auto from = static_cast<Type>(instruction.detail);
      if (from == Type::Float8E4M3) return widen<tc_from_float8_e4m3>;
      if (from == Type::Float8E5M2) return widen<tc_from_float8_e5m2>;
      if (from == Type::Half) return widen<tc_from_half>;
      if (from == Type::BFloat16) return widen<tc_from_bfloat16>;
      return with_native_type(from, []<class T>(T) -> LaneFunction { return cast<T>; });
    }
    case Opcode::Call:
      if (instruction.type != Type::Float) return call<double>;
      return static_cast<Builtin>(instruction.detail) == Builtin::Fma ? float_fma : call<float>;
    case Opcode::ShiftRight: return move_bits<Opcode::ShiftRight>;
    case Opcode::KeepBits: return move_bits<Opcode::KeepBits>;
    case Opcode::Select: return move_bits<Opcode::Select>;
    case Opcode::Pack: return move_bits<Opcode::Pack>;
    case Opcode::Copy: return move_bits<Opcode::Copy>;
    default: return nullptr;
  }
}

}  // namespace tc::emulator
