#include "tc/emulator/products.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "tc/base/layout.h"
#include "tc/emulator/matrices.h"

namespace tc::emulator {
namespace {

constexpr int kM = 64, kRowsOfWarp = 16, kLargestN = 256, kBytesAlongK = 32, kPanelWidth = 64;

/// The rows of A, or the columns of B.
using Operand = std::array<std::array<char, kBytesAlongK>, kLargestN>;

struct SharedOperand {
  const CheckedBuffer& buffer;
  std::int64_t index, panel;
  /// The width is M for A, and N for B.
  int width;
};

void read_operand(const SharedOperand& matrix, const Accessor& accessor, int thread, Operand& values) {
  const CheckedBuffer& buffer = matrix.buffer;
  const int size = size_of(buffer.buffer->type);
  const int k_extent = kBytesAlongK / size;
  const std::int64_t in_atom = matrix.index * size & (kernel::kSwizzleAtomBytes - 1);
  if (matrix.panel == 0 ? in_atom % kBytesAlongK != 0 || in_atom >= kernel::kSwizzleBytes
                        : in_atom != 0 || matrix.panel * size % kernel::kSwizzleAtomBytes != 0)
    buffer.fail(accessor.verb, matrix.index, thread, "which is misaligned for a matrix");
  const auto read_line = [&](std::int64_t start, int elements) {
    buffer.require_inside(start, elements, thread);
    buffer.shared_history->read(buffer, start, elements, accessor);
    return buffer.base + start * size;
  };
  const std::int64_t line = kernel::kSwizzleBytes / size;
  if (matrix.panel == 0) {
    for (int i = 0; i < matrix.width; ++i)
      std::memcpy(values[i].data(), read_line(matrix.index + i * line, k_extent), kBytesAlongK);
    return;
  }
  for (int first = 0; first < matrix.width; first += kPanelWidth) {
    const int count = std::min(kPanelWidth, matrix.width - first);
    for (std::int64_t k = 0; k < k_extent; ++k) {
      const char* const from = read_line(matrix.index + first / kPanelWidth * matrix.panel + k * line, count);
      for (std::int64_t i = 0; i < count; ++i) std::memcpy(&values[first + i][k * size], from + i * size, size);
    }
  }
}

std::span<const std::int32_t> accumulators_of(const Instruction& instruction, const Bytecode& code) {
  const std::span<const std::int32_t> list = code.lists[instruction.source];
  return list.first(list.size() - (code.products[instruction.target].a < 0 ? 4 : 0));
}

}  // namespace

void multiply(const Instruction& instruction, const Bytecode& code, Warp& warp, std::span<const CheckedBuffer> memory,
              const Accessor& accessor) {
  const Product& product = code.products[instruction.target];
  const std::span<const std::int32_t> accumulators = accumulators_of(instruction, code);
  const int columns = 2 * static_cast<int>(accumulators.size());
  const int first_row = warp.first_thread % kernel::kWarpgroupSize / kWarpSize * kRowsOfWarp;
  const auto index = [&](int i) { return static_cast<std::int64_t>(warp.operand(instruction, i)[0]); };
  const kernel::Factors factors = factors_of(instruction);
  Operand a;
  Operand b;
  if (product.a >= 0) read_operand({memory[product.a], index(0), product.a_panel, kM}, accessor, warp.first_thread, a);
  read_operand({memory[product.b], index(1), product.b_panel, columns}, accessor, warp.first_thread, b);
  const auto fragment = [&](int i) -> const Register& {
    return warp.registers[code.lists[instruction.source].end()[i - 4]];
  };
  std::array<Line, kRowsOfWarp> rows;
  for (int row = 0; row < kRowsOfWarp; ++row) {
    rows[row] = product.a < 0 ? row_of(fragment(row / 8), fragment(row / 8 + 2), row % 8, factors, factors.left)
                              : Line(factors, factors.left, a[first_row + row].data());
  }
  for (int j = 0; j < columns; ++j) {
    const Line column(factors, factors.right, b[j].data());
    for (int row = 0; row < kRowsOfWarp; ++row) {
      std::uint64_t& bits = warp.registers[accumulators[j / 8 * 4 + row / 8 * 2 + j % 2]][row % 8 * 4 + j % 8 / 2];
      bits = rows[row].dot(factors, column, instruction.detail != 0 ? bits : 0);
    }
  }
}

void Batches::add(const Instruction& instruction, const Warp& warp) {
  const std::size_t accumulators = accumulators_of(instruction, *code_).size();
  const std::vector<std::int32_t>& list = code_->lists[instruction.source];
  for (std::size_t i = 0; i < list.size(); ++i) {
    const Hold hold{started() + 1, i < accumulators ? accumulators : 0};
    if (holds_[list[i]].accumulators != hold.accumulators)
      require_no_accumulator(list[i], "gives a product of another shape", warp);
    holds_[list[i]] = hold;
  }
}

Time Batches::await(const Instruction& instruction) {
  complete_ = std::max(complete_, started() - instruction.low);
  for (const int number : code_->lists[instruction.source]) {
    if (holds_[number].batch <= complete_) holds_[number] = {};
  }
  return complete_ == 0 ? 0 : times_[complete_ - 1];
}

void Batches::check(const Instruction& instruction, const Warp& warp) {
  for (const int number : instruction.operands) require_no_accumulator(number, "uses", warp);
  Hold& hold = holds_[instruction.result];
  if (hold.batch == 0) return;
  const bool in_flight = hold.batch > complete_;
  // Any other instruction defines the variable anew.
  const bool assigns = instruction.opcode == Opcode::Assign || instruction.opcode == Opcode::MultiplyMatrices;
  if (assigns || in_flight) require_no_accumulator(instruction.result, "assigns to", warp);
  if (assigns && in_flight) throw Fault{warp.first_active_thread(), "assigns to a fragment of a product in flight"};
  hold = {};
}

void Batches::require_no_accumulator(int number, const char* verb, const Warp& warp) const {
  if (holds_[number].accumulators == 0) return;
  throw Fault{warp.first_active_thread(),
              fmt::format("{} an accumulator that {}", verb,
                          holds_[number].batch > complete_ ? "is in flight" : "no wait has named since its product")};
}

}  // namespace tc::emulator
