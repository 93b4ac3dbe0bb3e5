/* Makes the terms of the rows' gradients and their sort keys, a thread per term. */
#include "kernels/cuda/backward/backward.cuh"
#include "kernels/cuda/divisors.cuh"
#include "kernels/cuda/primitives.cuh"
#include "kernels/cuda/team.cuh"

namespace idm {
namespace {

template <class Key>
struct Unsorted {
    Key *keys;
    idm_term *terms;

    Unsorted(Scratch &scratch, int64_t count)
        : keys(scratch.take<Key>(count)), terms(scratch.take<idm_term>(count)) {}
};

/* When all bags have one length, the first guess is right and there is no search. */
IDM_DEVICE int64_t bag_of_entry(const idm_bags &bags, int64_t entry, int64_t mean_length) {
    const auto ends_after = [&](int64_t bag) { return read(bags.offsets + bag + 1) > entry; };
    const int64_t guess = entry / mean_length;
    if (read(bags.offsets + guess) > entry) return first_where(0, guess, ends_after);
    if (ends_after(guess)) return guess;
    return first_where(guess + 1, bags.samples * bags.slot_count, ends_after);
}

template <class Key>
__global__ void __launch_bounds__(block_threads)
    terms_of_bags(idm_group_bags_args args, Divisors divisors, int64_t mean_length,
                  Unsorted<Key> out) {
    const idm_bags &bags = args.bags;
    for (int64_t entry = thread_index(); entry < bags.id_count; entry += thread_count()) {
        const int64_t bag = bag_of_entry(bags, entry, mean_length), sample = bag / bags.slot_count;
        const idm_slot slot = read(bags.slots + (bag - sample * bags.slot_count));
        const int64_t length = read(bags.offsets + bag + 1) - read(bags.offsets + bag);
        const float weight = slot.weighted ? read(bags.weights + entry) : 1.0f;
        out.keys[entry] =
            static_cast<Key>(idm_key_of(&args.layout, slot.shard, read(bags.ids + entry), sample));
        out.terms[entry] = {
            static_cast<uint32_t>(sample * args.per_sample + slot.column / args.unit),
            idm_bag_divide(weight, divisors.of(bag, slot, length))};
    }
}

template <class Key>
__global__ void __launch_bounds__(block_threads)
    terms_of_keys(const uint64_t *keys, int64_t count, Unsorted<Key> out) {
    for (int64_t i = thread_index(); i < count; i += thread_count()) {
        out.keys[i] = static_cast<Key>(read(keys + i));
        out.terms[i] = {static_cast<uint32_t>(i), 1.0f};
    }
}

/* Looking each key up spares the sort from carrying positions as well as terms. */
template <class Key>
__global__ void __launch_bounds__(block_threads)
    find_groups(const Key *keys, idm_groups groups, int64_t *group_of_id) {
    const int64_t count = read(groups.count);
    for (int64_t i = thread_index(); i < groups.term_count; i += thread_count()) {
        const uint64_t key = read(keys + i);
        store(group_of_id + i, first_where(0, count, [&](int64_t group) {
                  return read(groups.keys + group) >= key;
              }));
    }
}

template <class Key>
void group_bags_as(Gpu &gpu, const idm_group_bags_args &args, Scratch scratch) {
    const int64_t count = args.bags.id_count, bags = args.bags.samples * args.bags.slot_count;
    const Grid grid = striding_grid(gpu, count);
    Divisors divisors(scratch, bags);
    const Unsorted<Key> unsorted(scratch, count);
    idm_groups groups = args.groups;
    groups.term_count = count;

    divisors.compute(gpu, args.bags);
    launch(gpu, "making terms", terms_of_bags<Key>, grid, args, divisors, idm_ceil_div(count, bags),
           unsorted);
    sort_into_groups(gpu, unsorted.keys, unsorted.terms, idm_key_bits(&args.layout), groups,
                     scratch);
    if (args.group_of_id)
        launch(gpu, "finding groups", find_groups<Key>, grid, unsorted.keys, groups,
               args.group_of_id);
}

template <class Key>
void group_keys_as(Gpu &gpu, const idm_group_keys_args &args, Scratch scratch) {
    const int64_t count = args.groups.term_count;
    const Unsorted<Key> unsorted(scratch, count);
    launch(gpu, "making terms", terms_of_keys<Key>, striding_grid(gpu, count), args.keys, count,
           unsorted);
    sort_into_groups(gpu, unsorted.keys, unsorted.terms, args.key_bits, args.groups, scratch);
}

void write_no_groups(Gpu &gpu, const idm_groups &groups) {
    clear(gpu, groups.count, sizeof *groups.count);
    clear(gpu, groups.starts, sizeof *groups.starts);
}

} // namespace

int64_t group_scratch(Gpu &gpu, int64_t bags, int64_t terms) {
    Scratch counter;
    [[maybe_unused]] const Divisors divisors(counter, bags);
    [[maybe_unused]] const Unsorted<uint64_t> unsorted(counter, terms);
    return idm_size_add(counter.used(), sort_scratch(gpu, terms));
}

void group_bags(idm_backend *backend, const idm_group_bags_args *args, void *scratch) {
    Gpu &gpu = enter(backend);
    if (!accepts_terms(gpu, args->bags.id_count)) return;
    if (args->bags.id_count == 0)
        write_no_groups(gpu, args->groups);
    else if (idm_key_bits(&args->layout) <= 32)
        group_bags_as<uint32_t>(gpu, *args, Scratch(scratch));
    else
        group_bags_as<uint64_t>(gpu, *args, Scratch(scratch));
}

void group_keys(idm_backend *backend, const idm_group_keys_args *args, void *scratch) {
    Gpu &gpu = enter(backend);
    if (!accepts_terms(gpu, args->groups.term_count)) return;
    if (args->groups.term_count == 0)
        write_no_groups(gpu, args->groups);
    else if (args->key_bits <= 32)
        group_keys_as<uint32_t>(gpu, *args, Scratch(scratch));
    else
        group_keys_as<uint64_t>(gpu, *args, Scratch(scratch));
}

} // namespace idm
