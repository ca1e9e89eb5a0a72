// What the kernels ask about a row's ids.
#pragma once

#include "platform.cuh"

namespace kiln {

__host__ KILN_DEVICE int ids_per_row(const Forward& forward) { return forward.id_count ? forward.id_count : 1; }

// A row is ignored when all its ids are.
KILN_DEVICE bool is_ignored(const int64_t* ids, int64_t row, int count, int64_t ignore_index) {
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    if (ids[row * count + i] != ignore_index) return false;
  }
  return true;
}

KILN_DEVICE bool is_live(const TokenIds& tokens, int64_t row) {
  return !is_ignored(tokens.ids, row, tokens.per_row, tokens.ignore_index);
}

}  // namespace kiln
