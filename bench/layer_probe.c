#include <stdio.h>
#include <stdlib.h>

#include "bench/probes.h"
#include "kernels/cpu/cpu_backend.h"
#include "model/program.h"
#include "runtime/memory.h"

struct layer_probe {
    idm_threads *threads;
    idm_memory memory;
    idm_matrix matrices[LAYER_MATRICES];
    void *scratch;
};

static void allocate(layer_probe *probe, int64_t samples, int64_t inputs, int64_t outputs) {
    idm_backend *backend = probe->memory.backend;
    idm_matrix *m = probe->matrices;
    m[LAYER_INPUT] = m[LAYER_INPUT_GRADIENT] =
        (idm_matrix){NULL, samples, inputs, idm_activation_stride(inputs)};
    m[LAYER_OUTPUT] = m[LAYER_OUTPUT_GRADIENT] =
        (idm_matrix){NULL, samples, outputs, idm_activation_stride(outputs)};
    m[LAYER_WEIGHT] = m[LAYER_WEIGHT_GRADIENT] =
        (idm_matrix){NULL, outputs, inputs, idm_round_up(inputs, 4)};
    m[LAYER_BIAS] = m[LAYER_BIAS_GRADIENT] = (idm_matrix){NULL, 1, outputs, outputs};
    for (int i = 0; i < LAYER_MATRICES; i++)
        m[i].data = idm_allocate(&probe->memory, m[i].rows * m[i].stride, sizeof(float));
    probe->scratch = idm_allocate(
        &probe->memory, backend->ops->dense.linear_scratch(backend, samples, inputs, outputs), 1);
}

layer_probe *layer_open(int64_t samples, int64_t inputs, int64_t outputs, int64_t threads,
                        const char *isa) {
    idm_error error;
    layer_probe *probe = calloc(1, sizeof *probe);
    if (!probe) return NULL;
    idm_status status = idm_threads_create((int)threads, true, &probe->threads, &error);
    if (status == IDM_OK)
        status = idm_cpu_backend_create(isa, probe->threads, &probe->memory.backend, &error);
    if (status == IDM_OK) {
        allocate(probe, samples, inputs, outputs);
        status = idm_memory_status(&probe->memory, "a layer", &error);
    }
    if (status == IDM_OK) return probe;
    fprintf(stderr, "%s\n", error.message);
    layer_close(probe);
    return NULL;
}

void layer_close(layer_probe *probe) {
    idm_backend *backend = probe->memory.backend;
    idm_memory_release(&probe->memory);
    if (backend) backend->ops->destroy(backend);
    idm_threads_destroy(probe->threads);
    free(probe);
}

float *layer_matrix(layer_probe *probe, int64_t matrix, int64_t *stride) {
    *stride = probe->matrices[matrix].stride;
    return probe->matrices[matrix].data;
}

void layer_multiply(layer_probe *probe, int64_t result) {
    idm_backend *backend = probe->memory.backend;
    const idm_matrix *m = probe->matrices;
    if (result == LAYER_OUTPUT) {
        const idm_linear_args args = {m[LAYER_INPUT], m[LAYER_WEIGHT], m[result],
                                      m[LAYER_BIAS].data, false};
        backend->ops->dense.linear(backend, &args, probe->scratch);
    } else if (result == LAYER_INPUT_GRADIENT) {
        const idm_input_gradient_args args = {
            m[LAYER_OUTPUT_GRADIENT], m[LAYER_WEIGHT], {0}, m[result]};
        backend->ops->dense.input_gradient(backend, &args, probe->scratch);
    } else {
        const idm_weight_gradient_args args = {m[LAYER_OUTPUT_GRADIENT], m[LAYER_INPUT], m[result],
                                               m[LAYER_BIAS_GRADIENT].data};
        backend->ops->dense.weight_gradient(backend, &args, probe->scratch);
    }
}
