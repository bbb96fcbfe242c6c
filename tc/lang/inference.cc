#include "tc/lang/inference.h"

#include <bit>
#include <utility>

namespace tc::lang {

IndexSet infer_in_rounds(IndexSet unresolved, std::span<const Limiter> subscripts,
                         const std::function<bool(std::size_t, int)>& limits, const std::function<bool(int)>& resolve) {
  std::vector<bool> asked(subscripts.size());
  for (bool with_guarded = false, goes_on = true; goes_on && unresolved != 0;) {
    IndexSet found = 0;
    for (std::size_t i = 0; i < subscripts.size(); ++i) {
      const IndexSet open = subscripts[i].indices & unresolved;
      if (asked[i] || !std::has_single_bit(open) || (subscripts[i].guarded && !with_guarded)) continue;
      asked[i] = true;
      if (limits(i, std::countr_zero(open))) found |= open;
    }
    goes_on = found != 0 || !std::exchange(with_guarded, true);
    unresolved &= ~found;
    for (; found != 0; found &= found - 1) goes_on = resolve(std::countr_zero(found)) && goes_on;
  }
  return unresolved;
}

}  // namespace tc::lang
