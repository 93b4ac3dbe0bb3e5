#include "data/overlap.h"

#include <xxhash.h>

#include "base/alloc.h"
#include "data/file_list.h"

static bool overlaps(const idm_file_use *a, const idm_file_use *b) {
    const bool comparable = a->files == b->files || (!a->counts_through && !b->counts_through);
    return idm_same_file(a->identity, b->identity) && comparable && a->from < b->to &&
           b->from < a->to;
}

void idm_warn_of_overlap(const idm_file_use *uses, int64_t count, idm_error *warning) {
    for (int64_t i = 0; i < count; i++) {
        const idm_file_use *held = &uses[i];
        if (held->split == IDM_TRAIN) continue;
        for (const idm_file_use *trained = uses; trained->split == IDM_TRAIN; trained++) {
            if (!overlaps(trained, held)) continue;
            idm_describe(warning,
                         "%s: data.%s: %s is in data.train too, and the rows overlap, so the "
                         "evaluation will look too good; give each its own rows: [from, to]",
                         held->place, idm_split_name(held->split), held->path);
            return;
        }
    }
}

/* The rows of a glob or folder count through all its files, whose lengths are not known yet. */
static void describe_entry(idm_file_use *uses, int64_t count, const idm_file_config *entry) {
    uint64_t files = 0;
    for (int64_t i = 0; i < count; i++)
        files = XXH3_64bits_withSeed(&uses[i].identity, sizeof uses[i].identity, files);
    for (int64_t i = 0; i < count; i++) {
        uses[i].files = files;
        uses[i].counts_through = count > 1 && entry->to >= 0;
    }
}

void idm_warn_of_text_overlap(const idm_data_config *config, idm_error *warning) {
    idm_file_list files;
    const bool listed = idm_list_files(config, &files, NULL) == IDM_OK;
    idm_file_use *uses = listed ? idm_calloc(files.count, sizeof *uses) : NULL;
    int64_t count = 0, entry_start = 0;
    for (int64_t i = 0; uses && i < files.count; i++) {
        const idm_listed_file *file = &files.items[i];
        uses[count] = (idm_file_use){.split = file->split,
                                     .path = file->path,
                                     .place = file->entry->place,
                                     .from = file->entry->from,
                                     .to = file->entry->to < 0 ? INT64_MAX : file->entry->to};
        count += idm_identify_file(file->path, &uses[count].identity);
        if (i + 1 < files.count && files.items[i + 1].entry == file->entry) continue;
        describe_entry(uses + entry_start, count - entry_start, file->entry);
        entry_start = count;
    }
    idm_warn_of_overlap(uses, count, warning);
    free(uses);
    idm_file_list_release(&files);
}
