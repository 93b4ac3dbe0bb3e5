/* The table kernels' constants that only a measurement can settle. None of them changes a bit. To
 * try a value, change it here and run `scripts/gpu-check --only tables`. */
#ifndef IDM_KERNELS_CUDA_TUNING_CUH
#define IDM_KERNELS_CUDA_TUNING_CUH

namespace idm::tuning {

/* Lookups: the rows that a thread asks for at once, from one segment, and from segments that have
 * one entry each. */
constexpr int entries_in_flight = 8, lone_entries_in_flight = 4;
/* Lookups: a thread takes short segments in turn until it has about this many entries, at most 32,
 * as long as the grid still fills the GPU this many times. */
constexpr int entries_per_thread = 32, least_waves = 2;

/* Gradients: the vectors that a thread asks for at once. */
constexpr int terms_in_flight = 4;
/* Gradients: a row with more terms than this is cut into pieces of at least half as many. */
constexpr int max_short_terms = 64;

} // namespace idm::tuning

#endif
