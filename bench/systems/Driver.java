import java.io.*;
import java.nio.file.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.*;
import java.util.concurrent.locks.LockSupport;
import java.util.function.LongFunction;
import java.util.stream.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.*;
import org.apache.kafka.tools.*;

/**
 * Kafka's own client and tools in one JVM that stays warm. Each line of input is a command with NAME=VALUE arguments,
 * split by tabs, and gets a line "answer: ...". An error ends the program.
 */
public class Driver {
  static final int STRIDE = 16;
  static final Duration POLL = Duration.ofMillis(100);
  static final Map<String, Admin> admins = new HashMap<>();
  static final Map<String, byte[][]> pools = new HashMap<>();
  static final Callback MUST_SUCCEED = (metadata, error) -> { if (error != null) fail(error); };

  final Map<String, String> args = new HashMap<>();
  final String topic;
  final int partitions;
  byte[][] values;

  public static void main(String[] unused) throws Exception {
    Thread.setDefaultUncaughtExceptionHandler((thread, error) -> fail(error));
    var input = new BufferedReader(new InputStreamReader(System.in));
    for (String line; (line = input.readLine()) != null; ) {
      var words = line.split("\t");
      var answer = new Driver(words).run(words[0]);
      System.out.println("\nanswer: " + answer);
    }
    Runtime.getRuntime().halt(0);
  }

  static void fail(Throwable error) {
    error.printStackTrace();
    Runtime.getRuntime().halt(1);
  }

  Driver(String[] words) throws IOException {
    for (int i = 1; i < words.length; i++) args.put(words[i].split("=", 2)[0], words[i].split("=", 2)[1]);
    topic = args.get("topic");
    partitions = Integer.parseInt(args.getOrDefault("partitions", "1"));
    var file = args.get("values");
    if (file != null && !pools.containsKey(file)) {
      pools.put(file, Files.readAllLines(Path.of(file)).stream().map(String::getBytes).toArray(byte[][]::new));
    }
    values = pools.get(file);
  }

  Object run(String command) throws Exception {
    return switch (command) {
      case "hello" -> 0;
      case "create" -> create();
      case "delete" -> { admin().deleteTopics(List.of(topic)).all().get(); yield 0; }
      case "inSync" -> inSync();
      case "controller" -> admin().describeMetadataQuorum().quorumInfo().get().leaderId();
      case "forget" -> { admin().close(Duration.ZERO); admins.remove(args.get("bootstrap")); yield 0; }
      case "first" -> first();
      case "produce" -> produce();
      case "produceKeyed" -> produceKeyed();
      case "consume" -> consume();
      case "crowd" -> crowd();
      case "transact" -> transact();
      case "syncTransactionLog" -> syncTransactionLog();
      case "survey" -> survey();
      case "latency" -> latency();
      case "pause" -> pause();
      case "producerTool" -> producerTool();
      case "consumerTool" -> consumerTool();
      default -> throw new IllegalArgumentException("No command " + command);
    };
  }

  double number(String name) { return Double.parseDouble(args.get(name)); }

  static double secondsSince(long start) { return (System.nanoTime() - start) / 1e9; }

  /** The bootstrap address, and the arguments that begin with this prefix. */
  Map<String, Object> settings(String prefix) {
    var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", args.get("bootstrap")));
    args.forEach((name, value) -> { if (name.startsWith(prefix)) settings.put(name.substring(prefix.length()), value); });
    return settings;
  }

  Admin admin() {
    var settings = settings("admin.");
    settings.put("retry.backoff.ms", "10");
    return admins.computeIfAbsent(args.get("bootstrap"), unused -> Admin.create(settings));
  }

  KafkaProducer<byte[], byte[]> producer() {
    return new KafkaProducer<>(settings("producer."), new ByteArraySerializer(), new ByteArraySerializer());
  }

  /** Connected, and set to read every partition from this offset. */
  KafkaConsumer<byte[], byte[]> consumer(long from) {
    var consumer = new KafkaConsumer<>(settings("consumer."), new ByteArrayDeserializer(), new ByteArrayDeserializer());
    var all = IntStream.range(0, partitions).mapToObj(number -> new TopicPartition(topic, number)).toList();
    consumer.assign(all);
    consumer.endOffsets(all);
    for (var partition : all) consumer.seek(partition, from);
    return consumer;
  }

  /** Partition p is led by the broker `leader` + p. */
  Object create() throws Exception {
    int replicas = (int) number("replicas"), leader = (int) number("leader");
    var placement = new HashMap<Integer, List<Integer>>();
    for (int partition = 0; partition < partitions; partition++) {
      int first = leader + partition;
      placement.put(partition, IntStream.range(first, first + replicas).mapToObj(broker -> broker % replicas).toList());
    }
    Map<String, String> configs = args.get("durability").equals("fsync") ? Map.of("flush.messages", "1") : Map.of();
    admin().createTopics(List.of(new NewTopic(topic, placement).configs(configs))).all().get();
    return 0;
  }

  /** The smallest in-sync set, or 0 while the topic is not known. */
  int inSync() throws Exception {
    try {
      var described = admin().describeTopics(List.of(topic)).allTopicNames().get().get(topic);
      return described.partitions().stream().mapToInt(partition -> partition.isr().size()).min().orElseThrow();
    } catch (ExecutionException error) {
      return 0;
    }
  }

  byte[] valueAt(long index) { return values[(int) (index % values.length)]; }

  ProducerRecord<byte[], byte[]> recordAt(long index) {
    return new ProducerRecord<>(topic, (int) (index % partitions), null, valueAt(index));
  }

  /** As `Values.check` does. */
  void check(long index, byte[] value) {
    var expected = valueAt(index);
    int end = index % 64 == 0 ? expected.length : 14;
    if (value.length == expected.length && Arrays.equals(value, 0, end, expected, 0, end)) return;
    throw new IllegalStateException("Record " + index + " was read back with the wrong value");
  }

  long checked(ConsumerRecord<byte[], byte[]> record) {
    long index = record.offset() * partitions + record.partition();
    check(index, record.value());
    return index;
  }

  KafkaProducer<byte[], byte[]> opened() {
    var producer = producer();
    for (int index = 0; index < partitions; index++) producer.send(recordAt(index), MUST_SUCCEED);
    producer.flush();
    return producer;
  }

  /** Gives the time of the acknowledgement, in milliseconds since 1970. */
  long first() throws Exception {
    try (var producer = opened()) {
      return System.currentTimeMillis();
    }
  }

  Object produce() {
    try (var producer = opened()) {
      long next = partitions, start = System.nanoTime();
      for (double seconds = number("seconds"); secondsSince(start) < seconds; ) {
        for (int left = STRIDE * partitions; left > 0; left--) producer.send(recordAt(next++), MUST_SUCCEED);
      }
      producer.flush();
      return List.of(next - partitions, secondsSince(start));
    }
  }

  /** Goes on from the record numbered `first`, which is not timed. */
  Object produceKeyed() {
    var keys = IntStream.range(0, (int) number("keys")).mapToObj(key -> ("user-" + key).getBytes()).toArray(byte[][]::new);
    LongFunction<ProducerRecord<byte[], byte[]>> keyedAt =
        index -> new ProducerRecord<>(topic, keys[(int) (index % keys.length)], valueAt(index));
    try (var producer = producer()) {
      long first = (long) number("first"), next = first;
      producer.send(keyedAt.apply(next++), MUST_SUCCEED);
      producer.flush();
      long start = System.nanoTime();
      for (double seconds = number("seconds"); secondsSince(start) < seconds; ) {
        for (int left = 4 * STRIDE; left > 0; left--) producer.send(keyedAt.apply(next++), MUST_SUCCEED);
      }
      producer.flush();
      return List.of(next - first - 1, secondsSince(start));
    }
  }

  /** Reads `count` records from the start, makes sure that there are no more, and gives the seconds it took. */
  double readAll(long count, java.util.function.Consumer<ConsumerRecord<byte[], byte[]>> visit) {
    var consumer = consumer(0);
    long stored = consumer.endOffsets(consumer.assignment()).values().stream().mapToLong(end -> end).sum();
    // Markers take offsets too.
    if (stored > count && !args.containsKey("consumer.isolation.level")) throw new IllegalStateException(stored + " records are stored, but " + count + " were written");
    long start = System.nanoTime();
    for (long read = 0; read < count; ) {
      var records = consumer.poll(POLL);
      for (var record : records) visit.accept(record);
      read += records.count();
    }
    double seconds = secondsSince(start);
    consumer.close(CloseOptions.timeout(Duration.ZERO));
    return seconds;
  }

  Object consume() {
    long count = 0, written = (long) number("count");
    double seconds = 0;
    for (; seconds < number("seconds") / 2; count += written) seconds += readAll(written, this::checked);
    return List.of(count, seconds);
  }

  /** For records whose order is not known: checks each, and gives the sum of their numbers. */
  long survey() {
    long[] sum = {0};
    readAll((long) number("count"), record -> {
      int index = Integer.parseInt(new String(record.value(), 7, 7));
      check(index, record.value());
      sum[0] += index;
    });
    return sum[0];
  }

  Object crowd() throws Exception {
    var producers = Stream.generate(this::producer).limit((long) number("producers")).toList();
    var next = new AtomicLong();
    keepSending(producers, next, System.nanoTime());
    long start = System.nanoTime();
    keepSending(producers, next, start + (long) (number("seconds") * 1e9));
    var answer = List.of(next.get() - producers.size(), secondsSince(start));
    producers.forEach(KafkaProducer::close);
    return answer;
  }

  /** Each acknowledgement sends the next record, which spares a thread for each producer. */
  void keepSending(List<KafkaProducer<byte[], byte[]>> producers, AtomicLong next, long deadline) throws Exception {
    var done = new CountDownLatch(producers.size());
    for (int number = 0; number < producers.size(); number++) {
      var producer = producers.get(number);
      int partition = number % partitions;
      new Callback() {
        void send() { producer.send(new ProducerRecord<>(topic, partition, null, valueAt(next.getAndIncrement())), this); }

        public void onCompletion(RecordMetadata metadata, Exception error) {
          if (error != null) fail(error);
          else if (System.nanoTime() < deadline) send();
          else done.countDown();
        }
      }.send();
    }
    done.await();
  }

  Object transact() throws Exception {
    int size = (int) number("producers");
    var next = new AtomicLong();
    var start = new AtomicLong();
    var ready = new CyclicBarrier(size, () -> start.set(System.nanoTime()));
    var producers = new ArrayList<KafkaProducer<byte[], byte[]>>();
    var tasks = new ArrayList<Callable<Object>>();
    for (int number = 0; number < size; number++) {
      args.put("producer.transactional.id", topic + "-" + number);
      var producer = producer();
      int first = number;
      Runnable commit = () -> {
        producer.beginTransaction();
        for (int place = first; place < first + 2; place++) {
          producer.send(new ProducerRecord<>(topic, place % partitions, null, valueAt(next.getAndIncrement())));
        }
        producer.commitTransaction();
      };
      producers.add(producer);
      tasks.add(() -> {
        producer.initTransactions();
        commit.run();
        ready.await();
        while (secondsSince(start.get()) < number("seconds")) commit.run();
        return 0;
      });
    }
    var threads = Executors.newFixedThreadPool(size);
    for (var result : threads.invokeAll(tasks)) result.get();
    var answer = List.of(next.get() / 2 - size, secondsSince(start.get()));
    threads.shutdown();
    producers.forEach(KafkaProducer::close);
    return answer;
  }

  /** Has Kafka's coordinator sync each of its writes, or no longer. */
  Object syncTransactionLog() throws Exception {
    args.put("producer.transactional.id", "makes-the-log");
    try (var producer = producer()) {
      producer.initTransactions();
    }
    var kind = args.get("on").equals("true") ? AlterConfigOp.OpType.SET : AlterConfigOp.OpType.DELETE;
    var log = new ConfigResource(ConfigResource.Type.TOPIC, "__transaction_state");
    var change = new AlterConfigOp(new ConfigEntry("flush.messages", "1"), kind);
    admin().incrementalAlterConfigs(Map.of(log, List.of(change))).all().get();
    return 0;
  }

  Object latency() throws Exception {
    double rate = number("rate");
    int total = (int) Math.ceil(rate * number("seconds"));
    var delays = new float[total];
    var producer = opened();
    var consumer = consumer(1);
    consumer.poll(Duration.ofMillis(20));
    long start = System.nanoTime();
    var writer = new Thread(() -> {
      for (long sent = 0; sent < total; LockSupport.parkNanos(1_000_000)) {
        long due = Math.min(total, (long) (secondsSince(start) * rate) + 1);
        while (sent < due) producer.send(recordAt(partitions + sent++), MUST_SUCCEED);
      }
    });
    writer.start();
    for (int seen = 0; seen < total; ) {
      var records = consumer.poll(POLL);
      double elapsed = secondsSince(start);
      for (var record : records) {
        int index = (int) (checked(record) - partitions);
        delays[index] = (float) (1000 * (elapsed - index / rate));
      }
      seen += records.count();
    }
    writer.join();
    producer.close();
    consumer.close(CloseOptions.timeout(Duration.ZERO));
    var counted = Arrays.copyOfRange(delays, total / 5, total);
    Arrays.sort(counted);
    return List.of(counted[counted.length / 2], counted[(int) (0.99 * (counted.length - 1))]);
  }

  /** Writes steadily, has the leader sent a signal, and gives the longest wait for an acknowledgement, in ms. */
  double pause() throws Exception {
    double longest = 0;
    int count = 0;
    try (var producer = producer()) {
      for (int afterSignal = -20; afterSignal < 20; afterSignal++, Thread.sleep(10)) {
        if (afterSignal == 0) {
          var kill = new ProcessBuilder("sh", "-c", "kill -s $0 $1", args.get("signal"), args.get("pid"));
          if (kill.inheritIO().start().waitFor() != 0) throw new IllegalStateException("The signal was not sent");
        }
        long start = System.nanoTime();
        producer.send(recordAt(count++)).get();
        if (afterSignal >= 0) longest = Math.max(longest, 1000 * secondsSince(start));
      }
    }
    return longest;
  }

  interface Tool { void main(String[] args) throws Exception; }

  static String lastLineOf(Tool tool, List<String> toolArgs) throws Exception {
    var out = System.out;
    var printed = new ByteArrayOutputStream();
    System.setOut(new PrintStream(printed));
    tool.main(toolArgs.toArray(String[]::new));
    System.setOut(out);
    return printed.toString().strip().lines().reduce((before, last) -> last).orElseThrow();
  }

  Object producerTool() throws Exception {
    var toolArgs = new ArrayList<>(List.of("--topic", topic, "--num-records", args.get("count"), "--throughput", "-1",
        "--payload-file", args.get("values"), "--command-property"));
    settings("producer.").forEach((name, value) -> toolArgs.add(name + "=" + value));
    if (args.containsKey("transactionMs")) {
      toolArgs.addAll(List.of("--transactional-id", topic, "--transaction-duration-ms", args.get("transactionMs")));
    }
    // "1000 records sent, 512.5 records/sec (..."
    var words = lastLineOf(ProducerPerformance::main, toolArgs).split(" ");
    return List.of(Long.parseLong(words[0]), Double.parseDouble(words[3]));
  }

  Object consumerTool() throws Exception {
    var columns = lastLineOf(ConsumerPerformance::main, List.of("--bootstrap-server", args.get("bootstrap"),
        "--topic", topic, "--num-records", args.get("count"), "--group", topic)).split(", ");
    // data.consumed.in.MB, data.consumed.in.nMsg and fetch.nMsg.sec
    return List.of(columns[2], columns[4], columns[9]);
  }
}
