#include "data/foreign.h"

#include "base/files.h"
#include "data/prepared_format.h"

#define MAGIC(offset, bytes) offset, bytes, sizeof(bytes) - 1
#define RECOMPRESS "; decompress it, or compress it with gzip or zstd"
#define EXPORT "; export it as CSV or Parquet"

/* Each pattern has a byte that text lacks, or is too long to begin a column's name by chance. */
static const struct {
    size_t offset;
    const char *magic;
    size_t length;
    const char *words;
} formats[] = {
    {MAGIC(0, IDM_PREPARED_MAGIC), "a prepared file; set data.format to prepared"},
    {MAGIC(0, "\x93NUMPY"), "a NumPy array; for TorchRec's days, set data.format to torchrec"},
    {MAGIC(0, "PK\3\4"), "a zip archive or a spreadsheet; unzip it, or save the sheet as CSV"},
    {MAGIC(0, "\xd0\xcf\x11\xe0"), "an Excel or other Office file; save it as CSV"},
    {MAGIC(0, "7z\xbc\xaf\x27\x1c"), "a 7z archive; unpack it"},
    {MAGIC(257, "ustar\0"), "a tar archive; unpack it"},
    {MAGIC(257, "ustar  \0"), "a tar archive; unpack it"},
    {MAGIC(4, "1AY&SY"), "compressed with bzip2" RECOMPRESS},
    {MAGIC(0, "\3757zXZ"), "compressed with xz" RECOMPRESS},
    {MAGIC(0, "\4\x22\x4d\x18"), "compressed with lz4" RECOMPRESS},
    {MAGIC(0, "PAR1\25"), "a Parquet file; set data.format to parquet"},
    {MAGIC(0, "ARROW1\0"), "an Arrow or Feather file" EXPORT},
    {MAGIC(0, "Obj\1"), "an Avro file" EXPORT},
    {MAGIC(0, "\x89HDF\r\n"), "an HDF5 file" EXPORT},
    {MAGIC(0, "SQLite format 3\0"), "an SQLite database; export the table as CSV"},
    {MAGIC(0, "\x80\4\x95"), "a Python pickle" EXPORT},
    {MAGIC(0, "\x80\5\x95"), "a Python pickle" EXPORT}};

idm_status idm_refuse_foreign(const void *start, size_t size, idm_error *error) {
    for (int64_t i = 0; i < IDM_COUNT_OF(formats); i++)
        if (size >= formats[i].offset + formats[i].length &&
            !memcmp((const char *)start + formats[i].offset, formats[i].magic, formats[i].length))
            return idm_fail(error, IDM_ERR_DATA, "is %s", formats[i].words);
    if (size < IDM_SAFETENSORS_START || !idm_starts_as_safetensors(start)) return IDM_OK;
    return idm_fail(error, IDM_ERR_DATA,
                    "is a safetensors file, such as a checkpoint; give a file of samples here");
}
