#pragma once

#include "tc/program/program.h"

namespace tc::specialise {

/// The value of the program's parameter with that number.
Extent extent_of_parameter(const Program& program, std::size_t number);

/// The dimensions whose strides do not follow from those within them.
std::vector<int> dimensions_with_gaps(const Layout& layout);
std::string name_of_stride(std::string_view tensor, int dimension);

/// Gives the input or output in that row, whose `sizes` are known, the strides of the array that is `given`. A stride
/// that follows from those within it gets their formula. Any other that may change with the sizes becomes a parameter.
void adopt_layout(Program& program, int row, const Layout& given);

}  // namespace tc::specialise
