set(backward_plain_sources group.c sort.c)
set(backward_vector_sources install.c reduce.c)
