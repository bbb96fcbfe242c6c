#pragma once

#include <string>

#include "tc/base/layout.h"

// NumPy's file format for one array.
namespace tc::cli {

/// An array without gaps, in row-major or column-major order and the host's byte order.
struct HostArray {
  Layout layout;
  std::string bytes;
};

/// The most bytes that `parse_npy` looks at in a file that starts like this.
std::size_t npy_length(std::string_view start);

/// The array in a file's content. Throws an `Error` that says what is wrong with it; the caller knows its name.
/// A file does not tell the 8-bit floats apart, so it gives `float8_e4m3` for both.
HostArray parse_npy(std::string content);

/// What comes before the elements of a row-major array.
std::string npy_header(const Layout& layout);

/// Whether a file that starts like this has a header from `npy_header`, as opposed to one of NumPy's.
bool has_own_npy_header(std::string_view start);

HostArray to_row_major(HostArray array);

}  // namespace tc::cli
