set(backward_plain_sources bulk.c group.c group_bags.c packing.c shares.c sort.c)
set(backward_vector_sources id_gradient.c install.c reduce.c row_update.c scatter.c slices.c
  spread.c)
set(backward_real_sources atomic_gradient.c data_gradient.c entries.c extremum_gradient.c
  factor_gradient.c fold.c linked.c linked_rows.c linked_scalars.c segment_folds.c ties.c
  unsorted_extremum_gradient.c)
