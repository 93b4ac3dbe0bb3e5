set(forward_plain_sources)
set(forward_vector_sources install.c pool.c)
