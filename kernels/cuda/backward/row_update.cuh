/* Applies a table row's gradient: back through max_norm, then weight decay, the optimizer, the
 * rounding to the table's type, and the digest of the new weights.
 *
 * A row belongs to a team, which is a warp or a part of one. A stripe is the columns that the
 * team's lanes hold at once. */
#ifndef IDM_KERNELS_CUDA_BACKWARD_ROW_UPDATE_CUH
#define IDM_KERNELS_CUDA_BACKWARD_ROW_UPDATE_CUH

#include "kernels/cuda/digest.cuh"
#include "kernels/cuda/parameters.cuh"

namespace idm {

template <int Width>
IDM_DEVICE Floats<Width> load_weights(const void *weights, idm_dtype dtype, int64_t index) {
    if (dtype == IDM_FP32) return load_vector<Width>(static_cast<const float *>(weights) + index);
    if (dtype == IDM_FP16)
        return widen(load_vector<Width>(static_cast<const Fp16 *>(weights) + index));
    return widen(load_vector<Width>(static_cast<const Bf16 *>(weights) + index));
}

/* Rounds weights to fp16 or bf16. `row` and `column` count in the whole table, not in the shard. */
template <int Width>
IDM_DEVICE Vector<uint16_t, Width> round_stochastically(const idm_shard *shard, int64_t step,
                                                        int64_t row, int column,
                                                        const Floats<Width> &weights) {
    __builtin_assume(column % Width == 0); /* so that one draw serves them all */
    const uint64_t key = idm_rounding_key(read(&shard->rounding_key), step, row);
    const bool is_fp16 = read(&shard->dtype) == IDM_FP16;
    Vector<uint16_t, Width> bits;
    IDM_UNROLL
    for (int i = 0; i < Width; i++) {
        const uint32_t noise = idm_rounding_noise(key, column | i);
        bits.at[i] = is_fp16 ? idm_to_fp16_with(weights.at[i], noise)
                             : idm_to_bf16_with(weights.at[i], noise);
    }
    return bits;
}

/* A lane's columns of a shard's row, with their state. With Plain, the shard is fp32 and does not
 * shrink. */
template <int Width, bool Plain>
class RowColumns {
  public:
    IDM_DEVICE const Floats<Width> &weights() const { return parameters_.weights; }

    IDM_DEVICE void load(const idm_shard *shard, idm_optimizer optimizer, int64_t index) {
        parameters_.weights = load_weights<Width>(read(&shard->weights), dtype_of(shard), index);
        parameters_.load_state(optimizer, read(shard), index);
    }

    /* Updates the columns and stores them. `digest` is a TeamDigest or a BlockDigest. */
    template <class Digest>
    IDM_DEVICE void apply(const idm_shard *shard, const idm_update &update,
                          const Floats<Width> &gradient, int64_t row, int64_t index, int column,
                          Digest &digest) {
        if (row == 0 && shard->has_zero_row) return;
        if (!Plain) {
            IDM_UNROLL
            for (int i = 0; i < Width; i++)
                parameters_.weights.at[i] = idm_shrunk(&update, parameters_.weights.at[i]);
        }
        parameters_.step(update, gradient, read(shard), index);
        const auto table_row = [&] {
            const int64_t *names = read(&shard->names);
            return names ? read(names + row)
                         : read(&shard->first_row) + row * read(&shard->row_step);
        };
        const auto table_column = [&] {
            return static_cast<int>(read(&shard->first_column)) + column;
        };
        const auto write = [&](const auto &values) {
            using Stored = std::decay_t<decltype(values.at[0])>;
            store_vector(static_cast<Stored *>(read(&shard->weights)) + index, values);
            if (digest.cells)
                digest.add(
                    digest_terms(read(&shard->digest_key), table_row(), table_column(), values));
        };
        if (dtype_of(shard) == IDM_FP32)
            write(weights());
        else
            write(round_stochastically(shard, update.step, table_row(), table_column(), weights()));
    }

  private:
    static IDM_DEVICE idm_dtype dtype_of(const idm_shard *shard) {
        return Plain ? IDM_FP32 : read(&shard->dtype);
    }

    Parameters<Width> parameters_;
};

/* The tree over the products of the columns that a team holds at once. */
template <int Width>
IDM_DEVICE float stripe_dot(const Team &team, const Floats<Width> &a, const Floats<Width> &b) {
    Floats<1> products[Width];
    IDM_UNROLL
    for (int i = 0; i < Width; i++) products[i].at[0] = a.at[i] * b.at[i];
    return team.tree_sum(complete_tree<SumFold<float, 1>>(products).at[0]);
}

/* The tree over a row's stripes. Their number is all its state, which spares registers. After the
 * last stripe it returns true, and `dots` are the row's. */
IDM_DEVICE bool add_stripe(Floats<2> *parked, int stripe, bool is_last, Floats<2> &dots) {
    using Fold = SumFold<float, 2>;
    int level = 0;
    for (int rest = stripe; rest & 1 || (rest && is_last); rest >>= 1, level++)
        if (rest & 1) dots = Fold::merge(parked[level], dots);
    if (is_last)
        dots = Fold::end(dots);
    else
        parked[level] = dots;
    return is_last;
}

IDM_DEVICE float rowwise_rate(const Team &team, const idm_update &update, float squares, int dim,
                              float *state) {
    return team.from_lane(0,
                          team.lane == 0 ? idm_rowwise_rate(&update, squares, dim, state) : 0.0f);
}

/* The gradient of x from that of x scaled to max_norm. A scale below 0 stands for a short row. */
struct NormGradient {
    float scale = -1.0f, along = 0.0f;

    IDM_DEVICE void measure(float squares, float dot, float max_norm) {
        const float norm = idm_sqrt(squares);
        if (!(norm > max_norm)) return;
        scale = max_norm / norm;
        along = dot / squares;
    }

    IDM_DEVICE bool is_short() const { return scale < 0.0f; }

    template <int Width>
    IDM_DEVICE Floats<Width> of(Floats<Width> gradient, const Floats<Width> &x) const {
        if (is_short()) return gradient;
        IDM_UNROLL
        for (int i = 0; i < Width; i++)
            gradient.at[i] = scale * idm_fma(-along, x.at[i], gradient.at[i]);
        return gradient;
    }
};

/* Applies the gradient that `sum_at(column)` gives, not yet ended, or only writes it to that
 * row of `out`. With Plain, the table is fp32, with no max_norm and no weight decay.
 *
 * max_norm and row-wise Adagrad each need a pass over the whole row before the first update. A row
 * of one stripe stays in registers meanwhile, and a wider one is summed again. */
template <int Width, bool Plain, class Digest, class SumAt>
IDM_DEVICE void update_row(const Team &team, const idm_shard *shard, int64_t row, idm_update update,
                           float *out, int64_t out_stride, Digest &digest, SumAt sum_at) {
    enum Pass { norm_pass, rate_pass, last_pass };
    constexpr int stripe_levels = 7;
    static_assert(IDM_MAX_DIM <= warp_lanes << stripe_levels);

    const int dim = static_cast<int>(read(&shard->dim)), stripe = team.lanes * Width;
    const Pass after_norm = !out && update.optimizer == IDM_ROWWISE_ADAGRAD ? rate_pass : last_pass;
    const Pass first_pass = !Plain && !out && read(&shard->max_norm) > 0 ? norm_pass : after_norm;
    RowColumns<Width, Plain> columns;
    Floats<Width> sum = {};
    NormGradient norm;
    Floats<2> parked[stripe_levels];
    for (Pass pass = first_pass;; pass = pass == norm_pass ? after_norm : last_pass) {
        for (int stripes = 0; stripes * stripe < dim; stripes++) {
            const int column = stripes * stripe + team.lane * Width;
            const int64_t index = row * dim + column;
            if (pass == first_pass || dim > stripe) {
                columns = {};
                sum = {};
                if (column < dim) {
                    if (!out) columns.load(shard, update.optimizer, index);
                    sum = SumFold<float, Width>::end(sum_at(column));
                }
            }
            const Floats<Width> &x = columns.weights();
            Floats<Width> gradient = sum;
            if (!Plain && column < dim && !out && pass != norm_pass)
                gradient = with_decay(update, x, norm.of(sum, x));
            if (pass != last_pass) {
                const bool of_norm = !Plain && pass == norm_pass;
                Floats<2> dots = {
                    {stripe_dot(team, Floats<Width>(of_norm ? x : gradient), gradient)}};
                if (of_norm) dots.at[1] = stripe_dot(team, x, x);
                if (!add_stripe(parked, stripes, (stripes + 1) * stripe >= dim, dots)) continue;
                if (of_norm)
                    norm.measure(dots.at[1], dots.at[0], read(&shard->max_norm));
                else
                    update.rate =
                        rowwise_rate(team, update, dots.at[0], dim, read(shard->state) + row);
            } else if (column < dim && out) {
                store_vector(out + row * out_stride + column, gradient);
            } else if (column < dim) {
                columns.apply(shard, update, gradient, row, index, column, digest);
            }
        }
        if (pass == last_pass) return;
    }
}

/* One shard's optimizer. The Plain kernels run only when all shards have the same one. */
template <bool Plain, class Args>
IDM_DEVICE idm_update update_of(const Args &args, int64_t shard) {
    if (!Plain && args.updates) return read(args.updates + shard);
    return args.update;
}

/* Calls `use(width, plain)` with the constants that update_row exists for. */
template <class Args, class Use>
void with_row_update(const Args &args, Use use) {
    using Wide = std::integral_constant<int, 4>;
    const idm_shards &shards = args.shards;
    if (!allows_vectors(args.sources.data, args.sources.unit) ||
        !allows_vectors(args.out, shards.unit | shards.max_dim))
        use(std::integral_constant<int, 1>{}, std::false_type{});
    else if (args.out || !(shards.any_fp16 || shards.any_bf16 || shards.any_max_norm ||
                           args.updates || idm_has_decay(&args.update)))
        use(Wide{}, std::true_type{});
    else
        use(Wide{}, std::false_type{});
}

} // namespace idm

#endif
