set(backward_kernels backward.cu group.cu heads.cu reduce.cu scatter_control.cu spread.cu)
set(backward_row_movers reduce spread)
