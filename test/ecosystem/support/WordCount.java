import java.io.FileReader;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.common.utils.Bytes;
import org.apache.kafka.streams.CloseOptions;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.state.KeyValueStore;

public class WordCount {
  public static void main(String[] args) throws Exception {
    var properties = new Properties();
    properties.load(new FileReader(args[0]));
    var text = Serdes.String();
    var builder = new StreamsBuilder();
    builder.stream("wordcount-lines", Consumed.with(text, text))
        .flatMapValues(line -> List.of(line.split(" ")))
        .groupBy((key, word) -> word, Grouped.with("words", text, text))
        .count(Materialized.<String, Long, KeyValueStore<Bytes, byte[]>>as("counts").withCachingDisabled())
        .toStream()
        .mapValues(count -> count.toString())
        .to("wordcount-totals", Produced.with(text, text));
    var streams = new KafkaStreams(builder.build(), properties);
    var leave = CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP);
    Runtime.getRuntime().addShutdownHook(new Thread(() -> streams.close(leave)));
    streams.start();
    for (var shown = ""; ; Thread.sleep(100)) {
      var tasks = streams.metadataForLocalThreads().stream().mapToInt(thread -> thread.activeTasks().size()).sum();
      var state = streams.state() + " with " + tasks + " tasks";
      if (!state.equals(shown)) System.out.println(shown = state);
    }
  }
}
