set(forward_kernels
  activate.cu check.cu forward.cu gather.cu pool.cu segment_atomics.cu segment_extrema.cu
  segment_lookup.cu segment_reduce.cu segment_runs.cu segment_scalars.cu)
set(forward_row_movers activate gather pool segment_runs)
