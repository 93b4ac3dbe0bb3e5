set(forward_kernels check.cu forward.cu gather.cu pool.cu)
set(forward_row_movers gather pool)
