set(forward_plain_sources cuts.c safe_entries.c sort_ids.c)
set(forward_vector_sources bags.c check.c gather.c install.c pool.c)
set(forward_real_sources activate.c atomics.c column.c fold.c segment_reduce.c source.c walk.c)
