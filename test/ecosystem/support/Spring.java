import java.io.FileReader;
import java.util.HashMap;
import java.util.Properties;
import org.apache.kafka.clients.admin.NewTopic;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.kafka.config.TopicBuilder;
import org.springframework.kafka.core.KafkaAdmin;

public class Spring {
  public static void main(String[] args) throws Exception {
    var properties = new Properties();
    properties.load(new FileReader(args[0]));
    var settings = new HashMap<String, Object>();
    properties.forEach((name, value) -> settings.put((String) name, value));
    var admin = new KafkaAdmin(settings);
    admin.setModifyTopicConfigs(true);
    var orders = TopicBuilder.name("orders").partitions(Integer.parseInt(args[1])).replicas(1).config("retention.ms", args[2]);
    try (var context = new AnnotationConfigApplicationContext()) {
      context.registerBean(KafkaAdmin.class, () -> admin);
      context.registerBean("orders", NewTopic.class, orders::build);
      context.registerBean("prices", NewTopic.class, TopicBuilder.name("prices").compact()::build);
      context.refresh();
    }
  }
}
