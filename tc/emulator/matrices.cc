#include "tc/emulator/matrices.h"

#include <cstring>

#include "tc/base/layout.h"

namespace tc::emulator {
namespace {

constexpr int kSide = 8;
constexpr int kLanesPerRow = kWarpSize / kSide;

/// Calls `action` for each element of a matrix, with a 0 of its size, its index, its lane, and its place in that lane's
/// 32 bits.
template <class Action>
void for_each_element(const Instruction& instruction, const Register& starts, const CheckedBuffer& buffer,
                      int first_thread, Action action) {
  const auto walk = [&]<class T>(T zero) {
    constexpr int kColumns = kVectorBytes / sizeof(T);
    constexpr int kPerLane = kColumns / kLanesPerRow;
    for (int row = 0; row < kSide; ++row) {
      const int namer = static_cast<int>(instruction.low) * kSide + row;
      for (int column = 0; column < kColumns; ++column) {
        const int place = instruction.detail != 0 ? column * kSide + row : row * kColumns + column;
        action(zero, buffer.locate<T>(starts[namer], column, kColumns, first_thread + namer), place / kPerLane,
               place % kPerLane * (32 / kPerLane));
      }
    }
  };
  if (size_of(buffer.buffer->type) == 1) return walk(std::uint8_t{0});
  if (size_of(buffer.buffer->type) == 2) return walk(std::uint16_t{0});
  walk(std::uint32_t{0});
}

}  // namespace

Line row_of(const Register& left, const Register& right, int row, const kernel::Factors& factors, Type type) {
  const std::size_t size = size_of(factors.fragment());
  std::array<char, kSide * sizeof(std::uint64_t)> bytes{};
  for (int i = 0; i < kSide; ++i)
    std::memcpy(&bytes[i * size], &(i < kLanesPerRow ? left : right)[row * kLanesPerRow + i % kLanesPerRow], size);
  return {factors, type, bytes.data()};
}

void load_matrix(const Instruction& instruction, Register* registers, const CheckedBuffer& buffer, int first_thread) {
  Register fragment{};
  for_each_element(instruction, registers[instruction.operands[0]], buffer, first_thread,
                   [&]<class T>(T, std::int64_t index, int lane, int shift) {
                     fragment[lane] |= std::uint64_t{buffer.read<T>(index, first_thread + lane)} << shift;
                   });
  registers[instruction.result] = fragment;
}

void store_matrix(const Instruction& instruction, const Register* registers, const CheckedBuffer& buffer,
                  int first_thread) {
  const Register& fragment = registers[instruction.operands[1]];
  for_each_element(instruction, registers[instruction.operands[0]], buffer, first_thread,
                   [&]<class T>(T, std::int64_t index, int lane, int shift) {
                     buffer.write<T>(index, fragment[lane] >> shift, first_thread + lane);
                   });
}

void multiply_matrices(const Instruction& instruction, Register* registers) {
  const auto [a0, a1, b0, b1] = instruction.operands;
  const kernel::Factors factors = factors_of(instruction);
  std::array<Line, kLanesPerRow> columns;
  for (int i = 0; i < kLanesPerRow; ++i)
    columns[i] =
        row_of(registers[b0], registers[b1], 2 * i + static_cast<int>(instruction.low), factors, factors.right);
  for (int row = 0; row < kSide; ++row) {
    const Line line = row_of(registers[a0], registers[a1], row, factors, factors.left);
    for (int i = 0; i < kLanesPerRow; ++i) {
      std::uint64_t& bits = registers[instruction.result][row * kLanesPerRow + i];
      bits = line.dot(factors, columns[i], bits);
    }
  }
}

}  // namespace tc::emulator
