/* libidembed_parquet.so: Apache Arrow's reader and writer behind the table in module.h. It is one
 * translation unit, since Arrow's headers take long to compile. */
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include <arrow/array.h>
#include <arrow/c/bridge.h>
#include <arrow/io/file.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/schema.h>
#include <parquet/arrow/writer.h>

#include "data/parquet/indexed_batches.hpp"

namespace {

constexpr int64_t READ_BUFFER_BYTES = 64 << 10, WRITTEN_GROUP_BYTES = 16 << 20;

/* Runs work that returns an arrow::Status. No exception may reach the callers, which are C. */
template <typename Work>
arrow::Status caught(Work work) noexcept {
    try {
        return work();
    } catch (const std::bad_alloc &) {
        return arrow::Status::OutOfMemory("out of memory");
    } catch (const std::exception &exception) {
        return arrow::Status::Invalid(exception.what());
    }
}

template <typename Work>
idm_status run(idm_status failure, idm_error *why, Work work) {
    const arrow::Status status = caught(work);
    if (status.ok()) return IDM_OK;
    snprintf(why->message, sizeof why->message, "%s", status.message().c_str());
    return status.IsOutOfMemory() ? IDM_ERR_NOMEM : failure;
}

/* Checks each batch's offsets against its buffers, which the C interface gives no sizes of. */
class checked_batches : public arrow::RecordBatchReader {
  public:
    explicit checked_batches(std::unique_ptr<arrow::RecordBatchReader> batches)
        : batches_(std::move(batches)) {}

    std::shared_ptr<arrow::Schema> schema() const override { return batches_->schema(); }

    arrow::Status ReadNext(std::shared_ptr<arrow::RecordBatch> *batch) override {
        return caught([&] {
            ARROW_RETURN_NOT_OK(batches_->ReadNext(batch));
            return *batch ? (*batch)->Validate() : arrow::Status::OK();
        });
    }

  private:
    std::unique_ptr<arrow::RecordBatchReader> batches_;
};

/* Arrow's own file stream seeks, which a pipe cannot. */
class stdio_stream : public arrow::io::OutputStream {
  public:
    explicit stdio_stream(FILE *file) : file_(file) {}

    arrow::Status Write(const void *bytes, int64_t count) override {
        if (closed()) return arrow::Status::IOError("the file is closed");
        if (count > 0 && fwrite(bytes, size_t(count), 1, file_) != 1)
            return arrow::Status::IOError(strerror(errno));
        written_ += count;
        return arrow::Status::OK();
    }

    arrow::Result<int64_t> Tell() const override { return written_; }

    bool closed() const override { return !file_; }

    arrow::Status Close() override {
        file_ = nullptr;
        return arrow::Status::OK();
    }

  private:
    FILE *file_;
    int64_t written_ = 0;
};

} // namespace

struct idm_arrow_reader {
    std::shared_ptr<parquet::FileMetaData> footer;
    std::unique_ptr<parquet::arrow::FileReader> file;
};

struct idm_arrow_writer {
    int64_t dim, group_rows;
    std::shared_ptr<stdio_stream> stream;
    std::unique_ptr<parquet::arrow::FileWriter> file;
};

namespace {

/* Arrow's writers add the types that their columns had in memory. Those would make a categorical
 * column bring its whole dictionary with every batch, so the file's own types are used instead. */
arrow::Status forget_arrow_types(const parquet::FileMetaData &footer) {
    const auto notes =
        std::const_pointer_cast<arrow::KeyValueMetadata>(footer.key_value_metadata());
    const int at = notes ? notes->FindKey("ARROW:schema") : -1;
    return at < 0 ? arrow::Status::OK() : notes->Delete(at);
}

/* Memory holds a page of each column at a time, however large the row groups are. */
arrow::Status read_footer(int fd, idm_arrow_reader &reader, ArrowSchema *schema) {
    arrow::MemoryPool *pool = arrow::system_memory_pool();
    const int own = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (own < 0) return arrow::Status::IOError(strerror(errno));
    ARROW_ASSIGN_OR_RAISE(const auto input, arrow::io::ReadableFile::Open(own, pool));
    parquet::ReaderProperties pages(pool);
    pages.enable_buffered_stream();
    pages.set_buffer_size(READ_BUFFER_BYTES);
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties arrays(/*use_threads=*/false);
    arrays.set_pre_buffer(false);
    arrays.set_arrow_extensions_enabled(true);
    /* Spark's INT96 timestamps reach the year 9999, where nanoseconds would overflow. */
    arrays.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);

    parquet::arrow::FileReaderBuilder builder;
    ARROW_RETURN_NOT_OK(builder.Open(input, pages));
    reader.footer = builder.raw_reader()->metadata();
    ARROW_RETURN_NOT_OK(forget_arrow_types(*reader.footer));
    ARROW_ASSIGN_OR_RAISE(reader.file, builder.memory_pool(pool)->properties(arrays)->Build());
    /* This throws now if a row group is malformed, so that group_rows cannot later. */
    for (int group = 0; group < reader.footer->num_row_groups(); group++)
        reader.footer->RowGroup(group);
    std::shared_ptr<arrow::Schema> columns;
    ARROW_RETURN_NOT_OK(reader.file->GetSchema(&columns));
    return arrow::ExportSchema(*columns, schema);
}

idm_status open_reader(int fd, idm_arrow_reader **out, ArrowSchema *schema, idm_error *why) {
    *out = nullptr;
    return run(IDM_ERR_DATA, why, [&] {
        auto reader = std::make_unique<idm_arrow_reader>();
        ARROW_RETURN_NOT_OK(read_footer(fd, *reader, schema));
        *out = reader.release();
        return arrow::Status::OK();
    });
}

void close_reader(idm_arrow_reader *reader) { delete reader; }

int64_t rows(const idm_arrow_reader *reader) { return reader->footer->num_rows(); }

int64_t group_count(const idm_arrow_reader *reader) { return reader->footer->num_row_groups(); }

int64_t group_rows(const idm_arrow_reader *reader, int64_t group) {
    return reader->footer->RowGroup(int(group))->num_rows();
}

/* Parquet numbers the leaves of nested columns, not the columns. */
void add_leaves(const parquet::arrow::SchemaField &field, std::vector<int> &leaves) {
    if (field.is_leaf()) leaves.push_back(field.column_index);
    for (const auto &child : field.children) add_leaves(child, leaves);
}

using batch_reader = std::unique_ptr<arrow::RecordBatchReader>;

template <typename Physical>
batch_reader read_indexed(idm_arrow_reader &reader, const idm_column_request &request, int leaf,
                          std::shared_ptr<arrow::DataType> type) {
    const parquet::ColumnDescriptor *column = reader.footer->schema()->Column(leaf);
    if (column->physical_type() != Physical::type_num) return nullptr;
    auto pages =
        reader.file->parquet_reader()->RowGroup(int(request.group))->GetColumnPageReader(leaf);
    return std::make_unique<indexed_batches<Physical>>(column, std::move(pages), std::move(type),
                                                       group_rows(&reader, request.group), request);
}

/* Returns null unless the column is flat, and its values are stored just as its type has them. */
batch_reader read_flat(idm_arrow_reader &reader, const idm_column_request &request,
                       const parquet::arrow::SchemaField &field) {
    const auto &type = field.field->type();
    const int leaf = field.column_index;
    switch (field.is_leaf() ? type->id() : arrow::Type::NA) {
    case arrow::Type::INT32:
    case arrow::Type::UINT32:
    case arrow::Type::DATE32:
        return read_indexed<parquet::Int32Type>(reader, request, leaf, type);
    case arrow::Type::INT64:
    case arrow::Type::UINT64:
        return read_indexed<parquet::Int64Type>(reader, request, leaf, type);
    case arrow::Type::FLOAT:
        return read_indexed<parquet::FloatType>(reader, request, leaf, type);
    case arrow::Type::DOUBLE:
        return read_indexed<parquet::DoubleType>(reader, request, leaf, type);
    case arrow::Type::STRING:
    case arrow::Type::BINARY:
        return read_indexed<parquet::ByteArrayType>(reader, request, leaf, arrow::large_binary());
    default:
        return nullptr;
    }
}

idm_status read_column(idm_arrow_reader *reader, const idm_column_request *request,
                       ArrowArrayStream *out, idm_error *why) {
    return run(IDM_ERR_DATA, why, [&] {
        const auto &field = reader->file->manifest().schema_fields.at(size_t(request->column));
        batch_reader batches = read_flat(*reader, *request, field);
        if (!batches) {
            std::vector<int> leaves;
            add_leaves(field, leaves);
            reader->file->set_batch_size(request->batch_rows);
            ARROW_ASSIGN_OR_RAISE(
                batches, reader->file->GetRecordBatchReader({int(request->group)}, leaves));
        }
        return arrow::ExportRecordBatchReader(std::make_shared<checked_batches>(std::move(batches)),
                                              out);
    });
}

idm_status create_writer(FILE *file, int64_t dim, bool text_ids, idm_arrow_writer **out,
                         idm_error *why) {
    *out = nullptr;
    return run(IDM_ERR_IO, why, [&] {
        arrow::MemoryPool *pool = arrow::system_memory_pool();
        auto writer = std::make_unique<idm_arrow_writer>();
        writer->dim = dim;
        writer->group_rows = std::max<int64_t>(WRITTEN_GROUP_BYTES / (8 + 4 * dim), 1);
        writer->stream = std::make_shared<stdio_stream>(file);
        const auto number = arrow::field("element", arrow::float32(), false);
        const auto id = text_ids ? arrow::large_utf8() : arrow::int64();
        const arrow::Schema columns(
            {arrow::field("id", id, false), arrow::field("vector", arrow::list(number), false)});
        /* Distinct ids and trained weights gain next to nothing from dictionaries or compression.
         */
        parquet::WriterProperties::Builder properties;
        properties.memory_pool(pool)->disable_dictionary()->enable_page_checksum();
        properties.max_row_group_length(writer->group_rows);
        ARROW_ASSIGN_OR_RAISE(writer->file, parquet::arrow::FileWriter::Open(
                                                columns, pool, writer->stream, properties.build()));
        *out = writer.release();
        return arrow::Status::OK();
    });
}

arrow::Status write_batch(idm_arrow_writer &writer, const int64_t *ids, const char *text,
                          const float *vectors, int64_t count) {
    using arrow::Buffer;
    std::vector<int32_t> offsets(size_t(count) + 1);
    for (int64_t i = 0; i <= count; i++) offsets[size_t(i)] = int32_t(i * writer.dim);
    const auto columns = writer.file->schema();
    const int64_t numbers = count * writer.dim;
    arrow::ArrayVector arrays(2);
    if (text)
        arrays[0] = std::make_shared<arrow::LargeStringArray>(count, Buffer::Wrap(ids, count + 1),
                                                              Buffer::Wrap(text, ids[count]));
    else
        arrays[0] = std::make_shared<arrow::Int64Array>(count, Buffer::Wrap(ids, count));
    arrays[1] = std::make_shared<arrow::ListArray>(
        columns->field(1)->type(), count, Buffer::Wrap(offsets),
        std::make_shared<arrow::FloatArray>(numbers, Buffer::Wrap(vectors, numbers)));
    return writer.file->WriteRecordBatch(*arrow::RecordBatch::Make(columns, count, arrays));
}

idm_status write_rows(idm_arrow_writer *writer, const int64_t *ids, const char *text,
                      const float *vectors, int64_t count, idm_error *why) {
    return run(IDM_ERR_IO, why, [&] {
        for (int64_t at = 0; at < count; at += writer->group_rows)
            ARROW_RETURN_NOT_OK(write_batch(*writer, ids + at, text, vectors + at * writer->dim,
                                            std::min(writer->group_rows, count - at)));
        return arrow::Status::OK();
    });
}

idm_status finish_writer(idm_arrow_writer *writer, idm_error *why) {
    return run(IDM_ERR_IO, why, [&] { return writer->file->Close(); });
}

/* Arrow's destructor would write a footer, if the stream were still open. */
void destroy_writer(idm_arrow_writer *writer) {
    if (writer) (void)writer->stream->Close();
    delete writer;
}

} // namespace

extern "C" IDM_API const idm_parquet_module IDM_PARQUET_SYMBOL = {.open = open_reader,
                                                                  .close = close_reader,
                                                                  .rows = rows,
                                                                  .group_count = group_count,
                                                                  .group_rows = group_rows,
                                                                  .read = read_column,
                                                                  .create = create_writer,
                                                                  .write = write_rows,
                                                                  .finish = finish_writer,
                                                                  .destroy = destroy_writer};
