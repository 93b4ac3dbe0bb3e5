#include "tools/report/series.h"

static idm_series_span joined(idm_series_span a, idm_series_span b) {
    return (idm_series_span){.lowest = b.lowest.value < a.lowest.value ? b.lowest : a.lowest,
                             .highest = b.highest.value > a.highest.value ? b.highest : a.highest,
                             .step_sum = a.step_sum + b.step_sum,
                             .value_sum = a.value_sum + b.value_sum,
                             .points = a.points + b.points};
}

void idm_series_add(idm_series *series, idm_point point) {
    const idm_series_span single = {point, point, (double)point.step, point.value, 1};
    idm_series_span *spans = series->spans;
    series->last = point;
    if (series->count > 0 && spans[series->count - 1].points < (int64_t)1 << series->merges) {
        spans[series->count - 1] = joined(spans[series->count - 1], single);
        return;
    }
    if (series->count == series->capacity) {
        series->count /= 2;
        series->merges++;
        for (int64_t i = 0; i < series->count; i++)
            spans[i] = joined(spans[2 * i], spans[2 * i + 1]);
    }
    spans[series->count++] = single;
}
