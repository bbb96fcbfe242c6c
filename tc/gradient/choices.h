#pragma once

#include "tc/gradient/forward/forward.h"

namespace tc::gradient {

/// Adds a step for each extreme over a small window, as in max pooling, which records in a bit for each term whether it
/// equals the extreme. That is all that the gradient needs, and it is far less to save and to read than the terms.
void record_choices(Forward& forward);

/// The bit of such an extreme's term.
Formula bit_of_term(const Listing& listing, const Statement& extreme);

}  // namespace tc::gradient
