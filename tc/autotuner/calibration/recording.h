#pragma once

#include <string>
#include <vector>

#include "tc/map/common/cost.h"

namespace tc::autotuner {

/// Timings of many candidates on one GPU, with what the time formula is told about each.
struct Recording {
  struct Timing {
    /// Candidates of one job are alternatives for the same def at the same shapes.
    int job = 0;
    double microseconds = 0;
    std::vector<map::Demand> kernels;
  };

  /// The device's identity, for people.
  std::string device;
  Target target;
  std::vector<Timing> timings;
};

/// A file has a line of JSON about the GPU, and then one for each timing.
std::string header_line(const std::string& device, const Target& target);
std::string timing_line(const Recording::Timing& timing);

/// Whether the text starts with such a header.
bool is_recording(std::string_view text);
/// Throws an `Error` that names the file and the line.
Recording read_recording(const std::string& path);

/// Returns the number with five significant digits, beyond which a timing says nothing.
double rounded(double number);

}  // namespace tc::autotuner
