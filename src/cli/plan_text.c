#include "cli/plan_text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "cli/plan_prediction.h"
#include "cli/terminal.h"
#include "plan/file.h"
#include "survey/survey.h"
#include "train/timings.h"

static const idm_phase sending_phases[IDM_SENDING_COUNT] = {IDM_PHASE_EMBEDDING_FORWARD,
                                                            IDM_PHASE_EMBEDDING_BACKWARD,
                                                            IDM_PHASE_DENSE_UPDATE, IDM_PHASE_WAIT};

static double all_sent(const idm_cost *cost) {
    double bytes = 0.0;
    for (int i = 0; i < IDM_SENDING_COUNT; i++) bytes += cost->sent[i];
    return bytes;
}

static idm_cost sum_of_ranks(const idm_plan_preview *report) {
    idm_cost sum = {0};
    for (int rank = 0; rank < report->workload.partition.ranks; rank++)
        idm_cost_add(&sum, &report->costs[rank], 1.0);
    return sum;
}

static bool is_synthetic(const idm_plan_preview *report) {
    return report->config->data.format == IDM_FORMAT_SYNTHETIC;
}

static const char *plural(int64_t count) { return count == 1 ? "" : "s"; }

static void print_premises(const idm_plan_preview *report) {
    const idm_workload *workload = &report->workload;
    const idm_partition *partition = &workload->partition;
    const int64_t tables = workload->spec->table_count;
    printf("%" PRId64 " table%s and %" PRId64 " dense weights on %d %s rank%s", tables,
           plural(tables), workload->dense.weights, partition->ranks,
           report->hardware.on_gpus ? "cuda" : "cpu", plural(partition->ranks));
    if (report->hardware.rank_bytes < INT64_MAX)
        printf(" of %s", idm_size_as_text(report->hardware.rank_bytes).text);
    printf(", with a batch of %" PRId64 "\n", partition->batch);
    const idm_numerics_config *numerics = &report->config->numerics;
    if (numerics->products == IDM_PRODUCTS_ROUNDED)
        printf("products: rounded, in groups of %" PRId64 " samples\n", numerics->group);
    if (report->step.dense_ranks < partition->ranks)
        printf("only %d of the ranks %s samples and dense work, since a rank takes whole %s\n",
               report->step.dense_ranks, report->step.dense_ranks == 1 ? "has" : "have",
               numerics->products == IDM_PRODUCTS_ROUNDED ? "groups" : "blocks of 64");
    if (is_synthetic(report) && report->config->data.distribution == IDM_ZIPF)
        printf("ids: synthetic, Zipf(%g)\n", report->config->data.exponent);
    else if (is_synthetic(report))
        puts("ids: synthetic, uniform");
    else if (report->sampled)
        printf("ids: as in %" PRId64 " sample%s of the data\n", report->sampled,
               plural(report->sampled));
    else
        printf("ids: assumed to be one in each bag, Zipf(%g), because the data is absent\n",
               IDM_ASSUMED_EXPONENT);
}

typedef struct line {
    char text[160];
} line;

static line share_line(const idm_cost *cost, const idm_cost *sum) {
    line share;
    snprintf(share.text, sizeof share.text, "%12s %12s %12" PRId64 " %12s %8.3g%%",
             idm_cost_as_size(cost->table_bytes + cost->other_bytes).text,
             idm_cost_as_size(cost->table_bytes).text, idm_whole(cost->lookups),
             idm_cost_as_size(all_sent(cost)).text,
             100.0 * idm_table_time(cost) / idm_table_time(sum));
    return share;
}

static line range_line(int first, int last) {
    line range;
    if (first == last)
        snprintf(range.text, sizeof range.text, "%d", first);
    else
        snprintf(range.text, sizeof range.text, "%d-%d", first, last);
    return range;
}

/* Neighbours that would print alike share a line. */
static void print_shares(const idm_plan_preview *report) {
    const int ranks = report->workload.partition.ranks;
    const idm_cost sum = sum_of_ranks(report);
    printf("\n%-11s %12s %12s %12s %12s %9s\n", "each rank", "memory", "in tables", "lookups",
           "sends a step", "work");
    for (int first = 0, end = 1; first < ranks; first = end++) {
        const line share = share_line(&report->costs[first], &sum);
        while (end < ranks && !strcmp(share_line(&report->costs[end], &sum).text, share.text))
            end++;
        printf("%-11s %s\n", range_line(first, end - 1).text, share.text);
    }
    printf("%-11s %s\n\nall ranks send in a step\n", "together", share_line(&sum, &sum).text);
    for (int i = 0; i < IDM_SENDING_COUNT; i++)
        printf("  %-20s %12s\n", idm_phase_names[sending_phases[i]],
               idm_cost_as_size(sum.sent[i]).text);
}

static void print_placement(const idm_placement *placement, int64_t dim, int ranks) {
    printf("  %s", idm_sharding_names[placement->sharding]);
    const int64_t slices = idm_slice_count(placement, dim);
    if (placement->sharding == IDM_SHARD_COLUMN)
        printf(", %" PRId64 " slice%s of %" PRId64, slices, plural(slices),
               idm_min(placement->slice_dim, dim));
    if (idm_is_row_sharded(placement)) return;
    const int last = placement->owner + (int)idm_min(slices, ranks) - 1;
    printf(", on rank%s %s", plural(last - placement->owner + 1),
           range_line(placement->owner, (int)idm_min(last, ranks - 1)).text);
    if (last >= ranks) printf(" and %s", range_line(0, last - ranks).text);
}

static void print_tables(const idm_plan_preview *report) {
    enum { WIDEST_NAME = 32 };
    const idm_embedding_spec *spec = report->workload.spec;
    int width = idm_text_width("table");
    bool is_guessed = false;
    for (int64_t t = 0; t < spec->table_count; t++)
        width = (int)idm_max(width, idm_min(idm_text_width(spec->tables[t].name), WIDEST_NAME));
    printf("\n%-*s %13s %5s %12s %12s  placement\n", width, "table", "rows", "dim", "with state",
           "ids a sample");
    for (int64_t t = 0; t < spec->table_count; t++) {
        const idm_table_spec *table = &spec->tables[t];
        line rows;
        snprintf(rows.text, sizeof rows.text, "%s%" PRId64,
                 !table->keyed     ? ""
                 : table->max_rows ? "<= "
                                   : "? ",
                 idm_planned_rows(table));
        is_guessed |= table->keyed && !table->max_rows;
        printf("%s%*s %13s %5" PRId64 " %12s %12.2f", table->name,
               (int)idm_max(width - idm_text_width(table->name), 0), "", rows.text, table->dim,
               idm_cost_as_size(idm_table_bytes(spec, t)).text, report->workload.uses[t].ids);
        print_placement(&report->plan[t], table->dim, report->workload.partition.ranks);
        if (report->plan[t].cache_bytes)
            printf(", behind a cache of %s%s", idm_size_as_text(report->plan[t].cache_bytes).text,
                   idm_is_row_sharded(&report->plan[t]) ? " on each rank" : "");
        putchar('\n');
    }
    if (is_guessed) puts("?: assumed, since a keyed table without max_rows grows with the data");
    if (idm_has_caches(report->plan, spec->table_count))
        printf("rows outside the caches are in %s; the prediction leaves out their transfers\n",
               report->hardware.on_gpus ? "host memory, or under --table-dir"
                                        : "files under --table-dir");
}

/* With the keys of run.json's. */
static json_t *sent_json(const idm_cost *cost) {
    int64_t bytes[IDM_PHASE_COUNT] = {0};
    for (int i = 0; i < IDM_SENDING_COUNT; i++) bytes[sending_phases[i]] = idm_whole(cost->sent[i]);
    return idm_bytes_by_phase(bytes);
}

static json_t *shares_json(const idm_plan_preview *report, const idm_cost *sum) {
    json_t *shares = json_array();
    for (int rank = 0; rank < report->workload.partition.ranks; rank++) {
        const idm_cost *cost = &report->costs[rank];
        json_t *share = json_pack("{si sI sI sI sI sf}", "rank", rank, "memory_bytes",
                                  (json_int_t)idm_whole(cost->table_bytes + cost->other_bytes),
                                  "table_bytes", (json_int_t)idm_whole(cost->table_bytes),
                                  "lookups", (json_int_t)idm_whole(cost->lookups), "sent_bytes",
                                  (json_int_t)idm_whole(all_sent(cost)), "work",
                                  idm_table_time(cost) / idm_table_time(sum));
        if (json_array_append_new(shares, share) == 0) continue;
        json_decref(shares);
        return NULL;
    }
    return shares;
}

static idm_status print_json(const idm_plan_preview *report, idm_error *error) {
    const idm_workload *workload = &report->workload;
    const idm_cost sum = sum_of_ranks(report);
    const char *ids = report->sampled ? "sampled" : "assumed";
    json_t *json = json_pack(
        "{si ss sI ss sI so so so so so}", "ranks", workload->partition.ranks, "device",
        report->hardware.on_gpus ? "cuda" : "cpu", "batch", (json_int_t)workload->partition.batch,
        "ids", is_synthetic(report) ? "synthetic" : ids, "dense_weights",
        (json_int_t)workload->dense.weights, "sent_bytes_per_step", sent_json(&sum), "shares",
        shares_json(report, &sum), "prediction", idm_prediction_json(report), "plan",
        idm_plan_to_json(workload->spec, report->plan), "caches",
        idm_caches_to_json(report->config, report->plan));
    char *text = json ? json_dumps(json, JSON_INDENT(2) | JSON_REAL_PRECISION(4)) : NULL;
    json_decref(json);
    if (!text) return idm_out_of_memory(error, "the plan");
    puts(text);
    free(text);
    return IDM_OK;
}

idm_status idm_plan_print(const idm_plan_preview *report, bool json, idm_error *error) {
    if (json) {
        IDM_TRY(print_json(report, error));
    } else {
        print_premises(report);
        print_shares(report);
        idm_print_prediction(report);
        print_tables(report);
    }
    return idm_finish_stdout(error);
}
