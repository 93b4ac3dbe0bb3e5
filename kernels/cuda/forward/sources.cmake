set(forward_kernels forward.cu gather.cu pool.cu)
set(forward_row_movers gather pool)
