/* Reads a flat column of one row group as Arrow dictionary arrays.
 *
 * Parquet mostly stores each distinct value once, and then indices. Arrow's reader of arrays copies
 * the value for every row, which alone takes longer than parsing CSV. Its reader of columns gives
 * the indices, so that a value need be turned into a number or an id only once.
 *
 * A batch's dictionary holds a null, the file's own dictionary, and then the values that this batch
 * stores plainly. It is valid until the next batch is read. */
#ifndef IDM_DATA_PARQUET_INDEXED_BATCHES_HPP
#define IDM_DATA_PARQUET_INDEXED_BATCHES_HPP

#include <algorithm>
#include <cstring>
#include <numeric>

#include <arrow/array.h>
#include <arrow/record_batch.h>
#include <parquet/column_page.h>
#include <parquet/column_reader.h>

#include "data/parquet/module.h"

/* Passes pages on, and notes whether the last one holds indices. */
class watched_pages : public parquet::PageReader {
  public:
    watched_pages(std::unique_ptr<parquet::PageReader> pages, bool *indexed)
        : pages_(std::move(pages)), indexed_(indexed) {}

    std::shared_ptr<parquet::Page> NextPage() override {
        auto page = pages_->NextPage();
        if (page && (page->type() == parquet::PageType::DATA_PAGE ||
                     page->type() == parquet::PageType::DATA_PAGE_V2)) {
            const auto encoding = static_cast<const parquet::DataPage &>(*page).encoding();
            *indexed_ = encoding == parquet::Encoding::RLE_DICTIONARY ||
                        encoding == parquet::Encoding::PLAIN_DICTIONARY;
        }
        return page;
    }

    void set_max_page_header_size(uint32_t size) override {
        pages_->set_max_page_header_size(size);
    }

  private:
    std::unique_ptr<parquet::PageReader> pages_;
    bool *indexed_;
};

/* These two hold a dictionary's values in Arrow's layout. */
template <typename Value>
struct dictionary_values {
    std::vector<Value> values = std::vector<Value>(1);

    size_t size() const { return values.size(); }
    void shrink(size_t count) { values.resize(count); }
    void append(const Value *more, size_t count) {
        values.insert(values.end(), more, more + count);
    }
    arrow::BufferVector buffers() const { return {nullptr, arrow::Buffer::Wrap(values)}; }
};

template <>
struct dictionary_values<parquet::ByteArray> {
    std::vector<int64_t> bounds = {0, 0};
    std::vector<uint8_t> text = {0};

    size_t size() const { return bounds.size() - 1; }
    void shrink(size_t count) { bounds.resize(count + 1); }

    void append(const parquet::ByteArray *more, size_t count) {
        const size_t first = size();
        bounds.resize(first + count + 1);
        int64_t *starts = bounds.data() + first;
        for (size_t i = 0; i < count; i++) starts[i + 1] = starts[i] + more[i].len;
        text.resize(std::max(text.size(), size_t(starts[count])));
        uint8_t *to = text.data() + starts[0];
        for (const parquet::ByteArray *value = more; value < more + count; to += value++->len) {
            const size_t length = value->len;
            if (length >= 8 && length <= 16) { /* most ids, which are not worth a call */
                memcpy(to, value->ptr, 8);
                memcpy(to + length - 8, value->ptr + length - 8, 8);
            } else if (length > 0) {
                memcpy(to, value->ptr, length);
            }
        }
    }

    arrow::BufferVector buffers() const {
        return {nullptr, arrow::Buffer::Wrap(bounds), arrow::Buffer::Wrap(text)};
    }
};

template <typename Physical>
class indexed_batches : public arrow::RecordBatchReader {
    using Value = typename Physical::c_type;
    static constexpr int64_t STEP =
        512; /* rows at a time, whose scratch memory stays in the cache */

  public:
    indexed_batches(const parquet::ColumnDescriptor *column,
                    std::unique_ptr<parquet::PageReader> pages,
                    std::shared_ptr<arrow::DataType> type, int64_t rows,
                    const idm_column_request &request)
        : type_(std::move(type)),
          schema_(arrow::schema({arrow::field("", arrow::dictionary(arrow::int32(), type_))})),
          reader_(std::static_pointer_cast<parquet::TypedColumnReader<Physical>>(
              parquet::ColumnReader::Make(
                  column, std::make_unique<watched_pages>(std::move(pages), &indexed_),
                  arrow::system_memory_pool()))),
          nullable_(column->max_definition_level() > 0), rows_left_(rows),
          lasting_(request.lasting_values), indices_(size_t(request.batch_rows)), found_(STEP + 1),
          levels_(STEP) {}

    std::shared_ptr<arrow::Schema> schema() const override { return schema_; }

    arrow::Status ReadNext(std::shared_ptr<arrow::RecordBatch> *batch) override {
        const int64_t most = std::min(int64_t(indices_.size()), rows_left_);
        int64_t rows = 0;
        dictionary_.shrink(kept_);
        while (rows < most && reader_->HasNext())
            rows += read_in_page(rows, std::min(most - rows, STEP));
        rows_left_ -= rows;
        if (rows_left_ == 0 && reader_->HasNext())
            return arrow::Status::Invalid("it has more rows than the footer says");
        *lasting_ = int64_t(kept_);
        *batch = rows > 0 ? arrow::RecordBatch::Make(schema_, rows, {as_array(rows)}) : nullptr;
        return arrow::Status::OK();
    }

  private:
    /* These two put the indices of the values that are not null into `found_`, counted from
     * `first`. They return the count of rows. */
    int64_t read_indices(int64_t most, int64_t &count, int32_t &first) {
        const Value *values = nullptr;
        const bool is_new = own_first_ == 0;
        const int64_t rows = reader_->ReadBatchWithDictionary(
            most, levels_.data(), nullptr, found_.data(), &count, is_new ? &values : nullptr,
            is_new ? &own_count_ : nullptr);
        if (is_new) {
            own_first_ = add_values(values, own_count_);
            kept_ = dictionary_.size();
        }
        uint32_t outside = 0;
        for (int64_t i = 0; i < count; i++)
            outside |= uint32_t(found_[size_t(i)]) >= uint32_t(own_count_);
        if (outside) throw std::runtime_error("an index lies outside its dictionary");
        first = own_first_;
        return rows;
    }

    int64_t read_values(int64_t most, int64_t &count, int32_t &first) {
        plain_.resize(STEP);
        const int64_t rows =
            reader_->ReadBatch(most, levels_.data(), nullptr, plain_.data(), &count);
        first = add_values(plain_.data(), count);
        std::iota(found_.begin(), found_.begin() + count, 0);
        return rows;
    }

    int32_t add_values(const Value *values, int64_t count) {
        const int64_t first = int64_t(dictionary_.size());
        if (count < 0 || first + count > INT32_MAX)
            throw std::runtime_error("its dictionary is too large");
        dictionary_.append(values, size_t(count));
        return int32_t(first);
    }

    /* Nulls come at random, so no branch depends on them. */
    int64_t read_in_page(int64_t at, int64_t most) {
        int64_t count = 0, taken = 0;
        int32_t first = 0;
        const int64_t rows =
            indexed_ ? read_indices(most, count, first) : read_values(most, count, first);
        int32_t *const out = indices_.data() + at;
        const int32_t *const found = found_.data();
        const int16_t *const levels = levels_.data();
        if (!nullable_ || count == rows) {
            for (; taken < std::min(count, rows); taken++) out[taken] = found[taken] + first;
        } else {
            for (int64_t row = 0; row < rows; row++) {
                const int32_t filled = levels[row] != 0;
                out[row] = int32_t(uint32_t(found[taken]) + uint32_t(first)) & -filled;
                taken += filled;
            }
        }
        if (rows <= 0 || taken != count || (!nullable_ && count != rows))
            throw std::runtime_error("a page has fewer values than it says");
        return rows;
    }

    std::shared_ptr<arrow::ArrayData> as_array(int64_t rows) {
        valid_.resize(dictionary_.size() / 8 + 1, 0xff);
        valid_[0] = 0xfe;
        arrow::BufferVector buffers = dictionary_.buffers();
        buffers[0] = arrow::Buffer::Wrap(valid_);
        auto array = arrow::ArrayData::Make(schema_->field(0)->type(), rows,
                                            {nullptr, arrow::Buffer::Wrap(indices_)}, 0);
        array->dictionary =
            arrow::ArrayData::Make(type_, int64_t(dictionary_.size()), std::move(buffers), 1);
        return array;
    }

    std::shared_ptr<arrow::DataType> type_;
    std::shared_ptr<arrow::Schema> schema_;
    bool indexed_ = false; /* the page at hand holds indices */
    std::shared_ptr<parquet::TypedColumnReader<Physical>> reader_;
    bool nullable_;
    int64_t rows_left_, *lasting_;

    dictionary_values<Value> dictionary_;
    size_t kept_ = 1; /* of its values, for the next batch */
    int32_t own_first_ = 0,
            own_count_ = 0; /* where it has the file's dictionary, once that is read */
    std::vector<uint8_t> valid_;
    std::vector<int32_t> indices_, found_;
    std::vector<int16_t> levels_;
    std::vector<Value> plain_;
};

#endif
