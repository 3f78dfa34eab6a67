import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.*;
import java.util.stream.*;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.security.auth.AuthenticateCallbackHandler;
import org.apache.kafka.common.security.oauthbearer.*;
import org.apache.kafka.common.serialization.*;

/** Apache Kafka's Java client, with default settings but for those named here. rounds.ts describes a round. */
public class Clients {
  static final Duration POLL = Duration.ofMillis(50);
  static final Map<String, Object> common = new HashMap<>();

  public static void main(String[] args) throws Exception {
    common.put("bootstrap.servers", args[1]);
    switch (args[0]) {
      case "round" -> {
        round(args[2], args[3], Integer.parseInt(args[4]), args[5].split(","));
        features(args[2]);
      }
      case "follow" -> follow(args[2]);
      case "failover" -> failover(args[2]);
      default -> secured(args[2], args[3], args[4]);
    }
    System.exit(0);
  }

  static Map<String, Object> with(Object... pairs) {
    var settings = new HashMap<>(common);
    for (int i = 0; i < pairs.length; i += 2) settings.put((String) pairs[i], pairs[i + 1]);
    return settings;
  }

  static KafkaProducer<byte[], byte[]> producer(Object... pairs) {
    return new KafkaProducer<>(with(pairs), new ByteArraySerializer(), new ByteArraySerializer());
  }

  static KafkaConsumer<byte[], byte[]> consumer(Object... pairs) {
    return new KafkaConsumer<>(with(pairs), new ByteArrayDeserializer(), new ByteArrayDeserializer());
  }

  static String hex(byte[] bytes) {
    return bytes == null ? "-" : HexFormat.of().formatHex(bytes);
  }

  static void print(String reader, ConsumerRecord<byte[], byte[]> r) {
    var headers = Arrays.stream(r.headers().toArray()).map(h -> h.key() + "=" + hex(h.value()));
    System.out.println(String.join(" ", reader, "" + r.partition(), "" + r.offset(), "" + r.timestamp(), hex(r.key()),
        hex(r.value()), headers.collect(Collectors.joining(","))));
  }

  /** Prints the offset and key of each record of partition 0, and each time it has reached the end, until killed. */
  static void follow(String topic) {
    var place = new TopicPartition(topic, 0);
    var consumer = consumer("auto.offset.reset", "earliest");
    consumer.assign(List.of(place));
    for (long said = -1; ; ) {
      for (var r : consumer.poll(Duration.ofMillis(100))) System.out.println(r.offset() + " " + new String(r.key()));
      long position = consumer.position(place);
      if (position != said && consumer.currentLag(place).orElse(1) == 0) System.err.println("at offset " + (said = position));
    }
  }

  static void fact(String name, Object value) {
    System.out.println("fact " + name + " " + value);
  }

  static String failure(Callable<?> work) {
    try {
      work.call();
      return "none";
    } catch (Exception error) {
      Throwable cause = error;
      while (cause.getCause() != null) cause = cause.getCause();
      return cause.getClass().getSimpleName();
    }
  }

  /** Two members, each on a thread of its own. */
  static class Pair {
    final AtomicIntegerArray owned = new AtomicIntegerArray(2);
    final AtomicInteger count = new AtomicInteger();
    final AtomicInteger lost = new AtomicInteger();
    final List<Thread> threads = new ArrayList<>();
    volatile boolean done;

    Pair(String topic, boolean commitEach) throws InterruptedException {
      for (int member : new int[] {0, 1}) {
        var thread = new Thread(() -> run(member, topic, commitEach));
        thread.setUncaughtExceptionHandler((t, error) -> {
          error.printStackTrace();
          Runtime.getRuntime().halt(1);
        });
        threads.add(thread);
        thread.start();
      }
      while (owned.get(0) != 2 || owned.get(1) != 2) Thread.sleep(20);
    }

    void run(int member, String topic, boolean commitEach) {
      try (var consumer = consumer("group.id", topic, "auto.offset.reset", "earliest")) {
        consumer.subscribe(List.of(topic), new ConsumerRebalanceListener() {
          public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}
          public void onPartitionsRevoked(Collection<TopicPartition> partitions) {}
          public void onPartitionsLost(Collection<TopicPartition> partitions) {
            lost.incrementAndGet();
          }
        });
        while (!done) {
          var records = consumer.poll(POLL);
          for (var record : records) print(member == 0 ? "a" : "b", record);
          if (commitEach && !records.isEmpty()) consumer.commitSync();
          count.addAndGet(records.count());
          owned.set(member, consumer.assignment().size());
        }
      }
    }

    void awaitCount(int wanted) throws InterruptedException {
      while (count.get() < wanted) Thread.sleep(20);
    }

    void close() throws InterruptedException {
      done = true;
      for (var thread : threads) thread.join();
    }
  }

  static void readAlone(String reader, String topic, int wanted) {
    try (var consumer = consumer()) {
      consumer.assign(consumer.partitionsFor(topic).stream().map(p -> new TopicPartition(topic, p.partition())).toList());
      consumer.seekToBeginning(consumer.assignment());
      for (int count = 0; count < wanted; ) {
        for (var record : consumer.poll(POLL)) {
          print(reader, record);
          count++;
        }
      }
    }
  }

  static void round(String topic, String ours, int oursCount, String[] codecs) throws Exception {
    var pair = new Pair(topic, false);
    for (String codec : codecs) {
      try (var producer = producer("compression.type", codec)) {
        var sent = new ArrayList<Future<RecordMetadata>>();
        for (int n = 0; n < 40; n++) {
          String key = codec + "-" + n;
          var record = new ProducerRecord<>(topic, key.getBytes(), n % 10 == 9 ? null : key.repeat(50).getBytes());
          record.headers().add("codec", codec.getBytes()).add("codec", "again".getBytes());
          sent.add(producer.send(record));
        }
        for (var each : sent) each.get();
      }
    }
    pair.awaitCount(40 * codecs.length);
    try (var admin = Admin.create(with())) {
      var group = admin.describeConsumerGroups(List.of(topic)).all().get().get(topic);
      var shares = group.members().stream().map(m -> m.assignment().topicPartitions().size()).toList();
      fact("group", group.groupState() + " " + group.partitionAssignor() + " " + shares);
      fact("deleteActive", failure(() -> admin.deleteConsumerGroups(List.of(topic)).all().get()));
    }
    pair.close();
    readAlone("alone", topic, 40 * codecs.length);
    readAlone("ours", ours, oursCount);
  }

  static void features(String topic) throws Exception {
    var first = new TopicPartition(topic, 0);
    try (var admin = Admin.create(with())) {
      fact("nodes", admin.describeCluster().nodes().get().size());
      fact("listed", admin.listTopics().names().get().contains(topic));
      fact("partitions", admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic).partitions().size());
      var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
      fact("retention", admin.describeConfigs(List.of(resource)).all().get().get(resource).get("retention.ms").value());
      fact("groupListed", admin.listGroups().all().get().stream().anyMatch(g -> g.groupId().equals(topic)));
      fact("createExisting", failure(() -> admin.createTopics(List.of(new NewTopic(topic, 1, (short) 1))).all().get()));
      fact("create", failure(() -> admin.createTopics(List.of(new NewTopic("new", 1, (short) 1))).all().get()));
      fact("deleteTopic", failure(() -> admin.deleteTopics(List.of(topic)).all().get()));
    }
    try (var one = consumer("group.id", "new-protocol", "group.protocol", "consumer");
        var other = consumer("group.id", "new-protocol", "group.protocol", "consumer")) {
      one.subscribe(List.of(topic));
      while (one.assignment().size() < 4) one.poll(Duration.ofMillis(50));
      other.subscribe(new SubscriptionPattern(topic + "|nothing.*"));
      while (one.assignment().size() != 2 || other.assignment().size() != 2) {
        one.poll(Duration.ofMillis(50));
        other.poll(Duration.ofMillis(50));
      }
      var own = other.assignment().iterator().next();
      other.commitSync(Map.of(own, new OffsetAndMetadata(1)));
      fact("newGroupProtocol", one.assignment().contains(own) + " " + one.committed(Set.of(own)).get(own).offset());
    }
    try (var consumer = consumer("group.id", "loner", "enable.auto.commit", false, "isolation.level", "read_committed")) {
      consumer.assign(List.of(first));
      fact("byTime", consumer.offsetsForTimes(Map.of(first, 0L)).get(first).offset());
      consumer.commitSync(Map.of(first, new OffsetAndMetadata(3, "note")));
      fact("committed", consumer.committed(Set.of(first)).get(first).metadata());
      fact("resumed", consumer.poll(Duration.ofMinutes(1)).iterator().next().offset());
    }
  }

  /** Writes numbers until standard input ends, while a group of two reads and commits them. */
  static void failover(String topic) throws Exception {
    var pair = new Pair(topic, true);
    var input = CompletableFuture.runAsync(() -> failure(() -> System.in.readAllBytes()));
    var failed = new AtomicInteger();
    int count = 0;
    try (var producer = producer()) {
      for (; !input.isDone(); count++) {
        byte[] number = ("" + count).getBytes();
        producer.send(new ProducerRecord<>(topic, number, number), (metadata, error) -> {
          if (error != null) failed.incrementAndGet();
        });
        if (count % 5 == 0) Thread.sleep(2);
      }
    }
    fact("sent", count);
    fact("failed", failed.get());
    pair.awaitCount(count - failed.get());
    fact("lost", pair.lost.get());
    pair.close();
  }

  /** Hands Kafka's OAUTHBEARER login the token in its settings. */
  public static class GivenToken implements AuthenticateCallbackHandler {
    record Token(String value, Set<String> scope, long lifetimeMs, String principalName, Long startTimeMs)
        implements OAuthBearerToken {}

    String token;

    public void configure(Map<String, ?> settings, String mechanism, List<AppConfigurationEntry> entries) {
      token = (String) entries.get(0).getOptions().get("token");
    }

    public void handle(javax.security.auth.callback.Callback[] callbacks) {
      for (var callback : callbacks) {
        if (callback instanceof OAuthBearerTokenCallback asked) {
          asked.token(new Token(token, Set.of(), System.currentTimeMillis() + 3_600_000, "any", null));
        }
      }
    }

    public void close() {}
  }

  static void logIn(String mechanism, String token) {
    boolean plain = mechanism.equals("PLAIN");
    String login = plain ? "plain.PlainLoginModule required username=any password"
        : "oauthbearer.OAuthBearerLoginModule required token";
    common.put("sasl.mechanism", mechanism);
    common.put("sasl.jaas.config", "org.apache.kafka.common.security.%s=\"%s\";".formatted(login, token));
    if (!plain) common.put("sasl.login.callback.handler.class", GivenToken.class);
  }

  /** The token is good for the topic, and for the group of the same name. */
  static void secured(String topic, String token, String certificate) throws Exception {
    common.putAll(Map.of("security.protocol", "SASL_SSL", "ssl.truststore.type", "PEM",
        "ssl.truststore.location", certificate));
    for (String mechanism : List.of("PLAIN", "OAUTHBEARER")) {
      var record = new ProducerRecord<byte[], byte[]>(topic, mechanism.getBytes());
      logIn(mechanism, "wrong");
      try (var producer = producer()) {
        fact(mechanism + ".wrongToken", failure(() -> producer.send(record).get()));
      }
      logIn(mechanism, token);
      long offset;
      try (var producer = producer()) {
        offset = producer.send(record).get().offset();
        var elsewhere = new ProducerRecord<byte[], byte[]>("other", record.value());
        fact(mechanism + ".otherTopic", failure(() -> producer.send(elsewhere).get()));
      }
      // The second goes on where the first has committed.
      try (var consumer = consumer("group.id", topic, "auto.offset.reset", "earliest")) {
        consumer.subscribe(List.of(topic));
        var read = consumer.poll(Duration.ofMinutes(2)).iterator().next();
        fact(mechanism + ".read", new String(read.value()) + " " + (read.offset() == offset));
      }
      try (var consumer = consumer("group.id", "other")) {
        consumer.subscribe(List.of(topic));
        fact(mechanism + ".otherGroup", failure(() -> consumer.poll(Duration.ofMinutes(2))));
      }
    }
  }
}
