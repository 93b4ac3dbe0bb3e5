/* CUB's sort, scan and run-length encoding, on integers only: its float sums do not repeat. They
 * sit in one file because CUB is slow to compile. */
#ifndef IDM_KERNELS_CUDA_PRIMITIVES_CUH
#define IDM_KERNELS_CUDA_PRIMITIVES_CUH

#include "kernels/cuda/gpu.cuh"

namespace idm {

/* A stable sort by the low `key_bits` of the keys, of 1 to 2^32 - 1 pairs. The inputs stay as they
 * are. It exists for uint32_t keys with uint32_t or idm_term, and uint64_t keys with idm_term.
 * Returns how far it used the scratch, and does nothing else if that only counts. */
template <class Key, class Value>
int64_t sort_pairs(Gpu &gpu, const Key *keys, const Value *values, int64_t count, int key_bits,
                   Key *sorted_keys, Value *sorted_values, Scratch scratch);

/* The `offsets` op, likewise. */
int64_t scan(Gpu &gpu, const idm_offsets_args &args, Scratch scratch);

/* Sorts the terms stably by the low `key_bits` of their keys, and fills in `groups`. The inputs
 * stay as they are. Key is uint32_t or uint64_t; there are 1 to max_terms terms. */
template <class Key>
void sort_into_groups(Gpu &gpu, const Key *keys, const idm_term *terms, int key_bits,
                      const idm_groups &groups, Scratch &scratch);

/* The most that it takes from its scratch. */
int64_t sort_scratch(Gpu &gpu, int64_t terms);

} // namespace idm

#endif
