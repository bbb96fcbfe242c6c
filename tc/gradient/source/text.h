#pragma once

#include "tc/gradient/source/listing.h"

namespace tc::gradient {

struct DefText {
  std::string text;
  std::vector<std::string> callees;
};

/// The def that computes `outputs` from `inputs`, with only the lines that it needs. Their ranges start at 0.
DefText print_def(Listing listing, const std::string& name, const std::vector<int>& inputs,
                  const std::vector<int>& outputs);

}  // namespace tc::gradient
