/* From a plan to JSON. */
#include <stdio.h>

#include "base/error.h"
#include "plan/file.h"
#include "plan/plan.h"

static json_t *placement_json(const idm_placement *placement) {
    const char *name = idm_sharding_names[placement->sharding];
    if (idm_is_row_sharded(placement)) return json_pack("{ss}", "sharding", name);
    if (placement->sharding == IDM_SHARD_TABLE)
        return json_pack("{ss si}", "sharding", name, "rank", placement->owner);
    return json_pack("{ss si sI}", "sharding", name, "rank", placement->owner, "slice_dim",
                     (json_int_t)placement->slice_dim);
}

json_t *idm_plan_to_json(const idm_embedding_spec *spec, const idm_placement *plan) {
    json_t *tables = json_object();
    for (int64_t t = 0; t < spec->table_count; t++) {
        if (json_object_set_new(tables, spec->tables[t].name, placement_json(&plan[t])) == 0)
            continue;
        json_decref(tables);
        return NULL;
    }
    return tables;
}

/* Uses up `value`. */
static bool write_value(FILE *file, const char *before, json_t *value) {
    const bool written =
        value && fputs(before, file) != EOF && json_dumpf(value, file, JSON_ENCODE_ANY) == 0;
    json_decref(value);
    return written;
}

/* A table to a line, which is easy to edit and to compare. */
static bool write_lines(FILE *file, const idm_embedding_spec *spec, int ranks,
                        const idm_placement *plan) {
    if (fprintf(file, "{\n  \"plan_format\": %d,\n  \"ranks\": %d,\n  \"tables\": {",
                IDM_PLAN_FORMAT, ranks) < 0)
        return false;
    for (int64_t t = 0; t < spec->table_count; t++)
        if (!write_value(file, t ? ",\n    " : "\n    ", json_string(spec->tables[t].name)) ||
            !write_value(file, ": ", placement_json(&plan[t])))
            return false;
    return fputs("\n  }\n}\n", file) != EOF;
}

idm_status idm_plan_write(idm_output *output, const idm_embedding_spec *spec, int ranks,
                          const idm_placement *plan, idm_error *error) {
    if (write_lines(output->file, spec, ranks, plan)) return idm_output_finish(output, error);
    IDM_TRY(idm_output_flush(output, error));
    return idm_out_of_memory(error, "the plan");
}
