import java.io.File;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import org.apache.kafka.common.compress.Compression;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.header.internals.RecordHeader;
import org.apache.kafka.common.record.TimestampType;
import org.apache.kafka.common.record.internal.FileRecords;
import org.apache.kafka.common.record.internal.MemoryRecords;
import org.apache.kafka.common.record.internal.MemoryRecords.RecordFilter;
import org.apache.kafka.common.record.internal.MemoryRecordsBuilder;
import org.apache.kafka.common.record.internal.Record;
import org.apache.kafka.common.record.internal.RecordBatch;
import org.apache.kafka.common.utils.BufferSupplier;
import org.apache.kafka.common.utils.Utils;

/**
 * Drives Apache Kafka's own record classes for segments.test.ts.
 *
 * <p>{@code write DIR CODEC...} makes DIR/CODEC.log, and DIR/CODEC-compacted.log as Kafka's cleaner would leave it.
 * {@code read FILE...} prints each record: file, offset, timestamp, key, value, headers, and the key's murmur2.
 */
public class Segments {
    static final long TIME = 1_750_000_000_000L;

    public static void main(String[] args) throws Exception {
        if (args[0].equals("write")) {
            for (int i = 2; i < args.length; i++) write(new File(args[1]), args[i]);
        } else {
            for (int i = 1; i < args.length; i++) print(new File(args[i]));
        }
    }

    static void write(File directory, String codec) throws Exception {
        File whole = new File(directory, codec + ".log");
        File compacted = new File(directory, codec + "-compacted.log");
        try (FileRecords wholeFile = FileRecords.open(whole); FileRecords compactedFile = FileRecords.open(compacted)) {
            long offset = 0;
            for (int count : new int[] {1, 3000, 10, 40}) {
                MemoryRecords batch = batch(codec, offset, count, count == 40);
                wholeFile.append(batch);
                compactedFile.append(thin(batch));
                offset += count;
            }
        }
        print(whole);
        print(compacted);
    }

    static MemoryRecords batch(String codec, long baseOffset, int count, boolean appendTime) {
        MemoryRecordsBuilder builder = MemoryRecords.builder(
            ByteBuffer.allocate(1 << 20), RecordBatch.MAGIC_VALUE_V2, Compression.of(codec).build(),
            appendTime ? TimestampType.LOG_APPEND_TIME : TimestampType.CREATE_TIME, baseOffset,
            appendTime ? TIME + 5000 : RecordBatch.NO_TIMESTAMP, 0x123456789abcdef0L, (short) 2, (int) baseOffset, false, 7);
        for (long n = baseOffset; n < baseOffset + count; n++) {
            Header[] headers = {new RecordHeader("étape", utf8("n" + n)), new RecordHeader("étape", null)};
            byte[] value = n % 9 == 0 ? null : utf8("{\"order\":" + n * 7919 + ",\"note\":\"déjà vu, déjà vu\"}");
            builder.append(TIME + n * 37 % 1000, n % 7 == 0 ? null : utf8("clé-" + n), value, n % 3 == 0 ? headers : new Header[0]);
        }
        return builder.build();
    }

    /** Keeps even offsets, except that it empties the third batch. Kept tombstones get their batch a delete horizon. */
    static MemoryRecords thin(MemoryRecords batch) {
        RecordFilter filter = new RecordFilter(TIME + 10_000, 86_400_000) {
            protected BatchRetentionResult checkBatchRetention(RecordBatch batch) {
                return new BatchRetentionResult(BatchRetention.RETAIN_EMPTY, false);
            }

            protected boolean shouldRetainRecord(RecordBatch batch, Record record) {
                return batch.baseOffset() != 3001 && record.offset() % 2 == 0;
            }
        };
        ByteBuffer kept = batch.filterTo(filter, ByteBuffer.allocate(1 << 20), BufferSupplier.NO_CACHING).outputBuffer();
        return MemoryRecords.readableRecords(kept.flip());
    }

    static void print(File file) throws Exception {
        StringBuilder out = new StringBuilder();
        try (FileRecords records = FileRecords.open(file, false)) {
            for (RecordBatch batch : records.batches()) {
                batch.ensureValid();
                for (Record record : batch) {
                    byte[] key = Utils.toNullableArray(record.key());
                    List<String> headers = new ArrayList<>();
                    for (Header header : record.headers()) headers.add(show(utf8(header.key())) + ":" + show(header.value()));
                    out.append(String.join(" ", file.getPath(), "" + record.offset(), "" + record.timestamp(), show(key),
                        show(Utils.toNullableArray(record.value())), String.join(",", headers),
                        key == null ? "-" : "" + Utils.murmur2(key))).append('\n');
                }
            }
        }
        System.out.print(out);
    }

    static String show(byte[] bytes) {
        return bytes == null ? "-" : Base64.getEncoder().encodeToString(bytes);
    }

    static byte[] utf8(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }
}
