/* The tables' sparse gradient, with the optimizer fused. */
#include "kernels/cuda/backward/backward.cuh"
#include "kernels/cuda/backward/row_update.cuh"
#include "kernels/cuda/backward/term_sums.cuh"

namespace idm {
namespace {

/* Divides 32-bit numbers by a constant above 1, with two multiplications. */
struct Reciprocal {
    uint64_t scaled; /* 2^64 / divisor, rounded up */

    explicit Reciprocal(uint32_t divisor) : scaled(divisor > 0 ? UINT64_MAX / divisor + 1 : 0) {}

    IDM_DEVICE uint32_t times(uint32_t x) const {
        return static_cast<uint32_t>(((scaled >> 32) * x + ((scaled & UINT32_MAX) * x >> 32)) >>
                                     32);
    }
};

template <int Width, bool Plain>
struct TableJob {
    using Fold = SumFold<float, Width>;
    static constexpr bool plain = Plain;

    idm_reduce_args args;
    Reciprocal blocks_per_source;

    explicit TableJob(const idm_reduce_args &given)
        : args(given),
          blocks_per_source(static_cast<uint32_t>(given.sources.per_sample * IDM_BLOCK)) {}

    IDM_DEVICE const idm_term *term_at(int64_t i) const {
        return element_at<idm_term>(args.groups.terms, i);
    }

    IDM_DEVICE const uint32_t *source_at(int64_t i) const { return &term_at(i)->source; }

    template <int Count>
    IDM_DEVICE void read_factors(int64_t first, uint32_t count, float (&factors)[Count]) const {
        IDM_UNROLL
        for (uint32_t i = 0; i < Count; i++)
            factors[i] = read_if(i < count, &term_at(first + i)->factor);
    }

    /* idm_source_leaf, with the loads of all sources side by side. */
    template <int Count>
    IDM_DEVICE void find_blocks(const uint32_t (&sources)[Count], uint32_t count,
                                uint32_t (&blocks)[Count]) const {
        const auto look_up = [&](const uint32_t *table, const uint32_t(&places)[Count]) {
            IDM_UNROLL
            for (uint32_t i = 0; i < Count; i++) blocks[i] = read_if(i < count, table + places[i]);
        };
        if (args.sources.blocks) {
            look_up(args.sources.blocks, sources);
        } else {
            IDM_UNROLL
            for (int i = 0; i < Count; i++)
                blocks[i] = static_cast<uint32_t>(args.sources.first_block) +
                            blocks_per_source.times(sources[i]);
        }
        if (args.sources.leaves) look_up(args.sources.leaves, blocks);
    }

    IDM_DEVICE const float *vectors() const { return args.sources.data; }
    IDM_DEVICE size_t vector_bytes() const {
        return static_cast<size_t>(args.sources.unit) * sizeof(float);
    }

    IDM_DEVICE const idm_shard *shard_of(uint64_t key) const {
        return args.shards.items + idm_key_shard(&args.layout, key);
    }

    IDM_DEVICE int dim_of(int64_t group) const {
        return static_cast<int>(read(&shard_of(read(args.groups.keys + group))->dim));
    }

    IDM_DEVICE bool defers(const Team &, const LongSegment *, uint32_t, Terms) const {
        return false;
    }

    template <class Digest, class SumAt>
    IDM_DEVICE void apply(const Team &team, int64_t group, Digest &digest, SumAt sum_at) const {
        const uint64_t key = read(args.groups.keys + group);
        update_row<Width, Plain>(team, shard_of(key),
                                 args.out ? group : idm_key_row(&args.layout, key),
                                 update_of<Plain>(args, idm_key_shard(&args.layout, key)), args.out,
                                 args.shards.max_dim, digest, sum_at);
    }

    /* Long groups are few, so each can have an atomic of its own. */
    template <class SumAt>
    IDM_DEVICE void finish(const Team &team, const LongSegment *owner, SumAt sum_at) const {
        TeamDigest digest = {args.digest};
        apply(team, read(&owner->name), digest, sum_at);
        digest.deliver(team);
    }
};

template <class Job>
__global__ void __launch_bounds__(block_threads, Job::plain ? 3 : 2)
    sum_short_groups(Job job, LongSegments long_groups, int lane_bits) {
    const Team team(lane_bits);
    BlockDigest digest(job.args.digest);
    /* In 32 bits, which spares registers. */
    const auto groups = static_cast<uint32_t>(read(job.args.groups.count));
    const auto teams = static_cast<uint32_t>(team.count);
    for (auto group = static_cast<uint32_t>(team.index); group < groups; group += teams) {
        const Terms terms = Terms::of_group(job.args.groups, group);
        if (terms.count <= max_short_terms)
            job.apply(team, group, digest,
                      [&](int column) { return fold_terms<true>(job, terms, column); });
        else if (team.lane == 0)
            long_groups.add(cut_into_pieces(job, team, group, terms));
        if (groups - group <= teams) break;
    }
    digest.deliver();
}

} // namespace

int64_t reduce_scratch(Gpu &gpu, int64_t terms, int64_t max_dim) {
    Scratch counter;
    LongSegments long_groups = long_groups_in(counter, terms, max_dim);
    LongSegments::start(gpu, counter, {&long_groups});
    return counter.used();
}

void reduce(idm_backend *backend, const idm_reduce_args *args, void *scratch) {
    Gpu &gpu = enter(backend);
    const int64_t terms = args->groups.term_count;
    if (!can_sort(gpu, terms)) return;
    Scratch memory(scratch);
    LongSegments long_groups = long_groups_in(memory, terms, args->shards.max_dim);
    LongSegments::start(gpu, memory, {&long_groups});
    with_row_update(*args, [&](auto width, auto plain) {
        using Job = TableJob<decltype(width)::value, decltype(plain)::value>;
        const int lane_bits = lane_bits_for(args->shards.max_dim, width);
        launch(gpu, summing_step, sum_short_groups<Job>,
               BlockDigest::with_room(striding_grid(gpu, terms << lane_bits), args->digest),
               Job(*args), long_groups, lane_bits);
        sum_pieces_of(gpu, Job(*args), long_groups, lane_bits);
    });
}

} // namespace idm
