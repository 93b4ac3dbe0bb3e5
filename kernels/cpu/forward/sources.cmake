set(forward_plain_sources)
set(forward_vector_sources check.c install.c pool.c)
set(forward_real_sources)
