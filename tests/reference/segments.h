/* The segment ops of docs/reference/numerics.md in plain scalar C, with the arguments of
 * idembed/segment.h in host memory. The input must be valid. It shares no code with the kernels. */
#ifndef IDM_TESTS_REFERENCE_SEGMENTS_H
#define IDM_TESTS_REFERENCE_SEGMENTS_H

#include "idembed/segment.h"

int64_t ref_dtype_bytes(idm_dtype dtype);
int64_t ref_index_bytes(idm_index_type type);
idm_dtype ref_arithmetic(idm_dtype dtype);

/* A double holds any element. Storing rounds it to the arithmetic type, and then to `dtype`. */
double ref_element(const void *array, idm_dtype dtype, int64_t i);
void ref_set_element(void *array, idm_dtype dtype, int64_t i, double value);
int64_t ref_integer(const void *array, idm_index_type type, int64_t i);
void ref_set_integer(void *array, idm_index_type type, int64_t i, int64_t value);

/* The same by mod and by div. */
int64_t ref_part_rows(int64_t rows, int64_t part_count, int64_t part);

/* With `lookup`, which may be NULL, this is idm_embedding_lookup. */
void ref_segment_reduce(const idm_segment_spec *spec, const idm_lookup_options *lookup, void *out);
void ref_segment_gradient(const idm_segment_spec *spec, const void *gradient, void *out);
/* Returns the count. */
int64_t ref_segment_gradient_compact(const idm_segment_spec *spec, const void *gradient,
                                     void *unique, void *out);
void ref_segment_weight_gradient(const idm_segment_spec *spec, const void *gradient, void *out);
void ref_activate(idm_activation activation, idm_dtype dtype, const void *data, int64_t count,
                  void *out);

#endif
