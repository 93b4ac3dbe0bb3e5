/* Dropout. A thread takes the four columns that share one draw. */
#include "kernels/cuda/layers/layers.cuh"

namespace idm {
namespace {

__global__ void set_step_kernel(int64_t *to, int64_t step) { store(to, step); }

template <int Width>
__global__ void __launch_bounds__(block_threads)
    dropout_kernel(idm_dropout_args args, float scale) {
    const int64_t step = read(args.step), quads = idm_ceil_div(args.input.cols, 4);
    for (int64_t index = thread_index(); index < args.input.rows * quads; index += thread_count()) {
        const int64_t row = index / quads, quad = index - row * quads;
        uint64_t noise = idm_dropout_noise(idm_dropout_row_key(&args, step, row), quad);
        for (int64_t c = 4 * quad; c < idm_min(4 * quad + 4, args.input.cols); c += Width) {
            Floats<Width> values = load_vector<Width>(idm_row_of(&args.input, row) + c);
            IDM_UNROLL
            for (float &value : values.at) {
                const bool kept = static_cast<int32_t>(noise & 0xffff) >= args.threshold;
                if (step != 0) value = kept ? idm_canonical(value * scale) : 0.0f;
                noise >>= 16;
            }
            store_vector(idm_row_of(&args.output, row) + c, values);
        }
    }
}

} // namespace

void set_step(idm_backend *backend, int64_t *to, int64_t step) {
    launch(enter(backend), "setting the step", set_step_kernel, {1, 1}, to, step);
}

void dropout(idm_backend *backend, const idm_dropout_args *args) {
    Gpu &gpu = enter(backend);
    const bool wide = allow_fours(args->input.cols, args->input, args->output);
    launch(gpu, "dropout", wide ? dropout_kernel<4> : dropout_kernel<1>,
           striding_grid(gpu, args->input.rows * idm_ceil_div(args->input.cols, 4)), *args,
           idm_dropout_scale(args->threshold));
}

} // namespace idm
