set(backward_plain_sources clear.c group.c group_bags.c shares.c sort.c)
set(backward_vector_sources install.c reduce.c row_update.c scatter.c spread.c)
set(backward_real_sources fold.c ties.c)
