/* The ops of kernels/layer_ops.h in plain scalar C, on host memory. */
#ifndef IDM_TESTS_REFERENCE_LAYERS_H
#define IDM_TESTS_REFERENCE_LAYERS_H

#include "kernels/layer_ops.h"

float ref_softmax_exp(float x);

void ref_norm(const idm_norm_args *args);
void ref_norm_backward(const idm_norm_args *args);
void ref_dropout(const idm_dropout_args *args);
void ref_pair_sum(const idm_pair_sum_args *args);
void ref_pair_sum_backward(const idm_pair_sum_args *args);
void ref_mix(const idm_mix_args *args);
void ref_mix_backward(const idm_mix_args *args);
void ref_attention(const idm_attention_args *args);
void ref_attention_backward(const idm_attention_args *args);

#endif
