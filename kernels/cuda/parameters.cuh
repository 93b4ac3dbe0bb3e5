/* A few adjacent weights with their optimizer state. */
#ifndef IDM_KERNELS_CUDA_PARAMETERS_CUH
#define IDM_KERNELS_CUDA_PARAMETERS_CUH

#include "kernels/common/optimizer.h"
#include "kernels/cuda/vector.cuh"

namespace idm {

/* Loading is a step of its own, so that it can overlap the sum of the gradient. Adam's second
 * moment comes late, to spare registers. */
template <int Width>
class Parameters {
  public:
    template <class Arrays>
    IDM_DEVICE void load(idm_optimizer optimizer, const Arrays &arrays, int64_t index) {
        weights_ = load_vector<Width>(static_cast<float *>(arrays.weights) + index);
        if (optimizer == IDM_ADAGRAD || optimizer == IDM_ADAM)
            first_ = load_vector<Width>(arrays.state[0] + index);
    }

    /* For row-wise Adagrad, `update.rate` is the row's own. */
    template <class Arrays>
    IDM_DEVICE void apply(const idm_update &update, const Floats<Width> &gradient,
                          const Arrays &arrays, int64_t index) {
        if (update.optimizer == IDM_ADAGRAD) {
            IDM_UNROLL
            for (int i = 0; i < Width; i++)
                weights_.at[i] =
                    idm_adagrad(&update, weights_.at[i], gradient.at[i], first_.at + i);
            store_vector(arrays.state[0] + index, first_);
        } else if (update.optimizer == IDM_ADAM) {
            Floats<Width> second = load_vector<Width>(arrays.state[1] + index);
            IDM_UNROLL
            for (int i = 0; i < Width; i++)
                weights_.at[i] =
                    idm_adam(&update, weights_.at[i], gradient.at[i], first_.at + i, second.at + i);
            store_vector(arrays.state[0] + index, first_);
            store_vector(arrays.state[1] + index, second);
        } else {
            IDM_UNROLL
            for (int i = 0; i < Width; i++)
                weights_.at[i] = idm_descend(weights_.at[i], update.rate, gradient.at[i]);
        }
        store_vector(static_cast<float *>(arrays.weights) + index, weights_);
    }

  private:
    Floats<Width> weights_ = {}, first_ = {};
};

} // namespace idm

#endif
