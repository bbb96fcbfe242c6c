#pragma once

#include "tc/emulator/dot_product.h"
#include "tc/emulator/instructions/lanes.h"
#include "tc/emulator/memory/checked_memory.h"

// These instructions work on matrices that are spread over a whole warp.
namespace tc::emulator {

/// Returns a row of two fragments that lie side by side. `type` is one of the two of `factors`.
Line row_of(const Register& left, const Register& right, int row, const kernel::Factors& factors, Type type);

/// An element counts as read by the thread that gets it. Throws `Fault`.
void load_matrix(const Instruction& instruction, Register* registers, const CheckedBuffer& buffer, int first_thread);

/// An element counts as written by the thread that has it. Throws `Fault`.
void store_matrix(const Instruction& instruction, const Register* registers, const CheckedBuffer& buffer,
                  int first_thread);

void multiply_matrices(const Instruction& instruction, Register* registers);

}  // namespace tc::emulator
