set(backward_kernels backward.cu group.cu reduce.cu)
set(backward_row_movers reduce)
