set(backward_kernels append.cu backward.cu data_gradient.cu extremum_gradient.cu factor_gradient.cu group.cu
  heads.cu id_gradient.cu packing.cu reduce.cu row_terms.cu scatter_atomics.cu slices.cu spread.cu)
set(backward_row_movers append data_gradient extremum_gradient reduce slices spread)
