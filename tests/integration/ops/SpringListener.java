import java.util.Map;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.kafka.annotation.EnableKafka;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.kafka.annotation.RetryableTopic;
import org.springframework.kafka.config.ConcurrentKafkaListenerContainerFactory;
import org.springframework.kafka.core.DefaultKafkaConsumerFactory;
import org.springframework.kafka.core.DefaultKafkaProducerFactory;
import org.springframework.kafka.core.KafkaTemplate;
import org.springframework.retry.annotation.Backoff;
import org.springframework.scheduling.concurrent.ThreadPoolTaskScheduler;

/** Fails every record of -Dtopic at -Daddress, until standard input closes. */
@EnableKafka
@Configuration(proxyBeanMethods = false)
public class SpringListener {
    public static void main(String[] arguments) throws Exception {
        // In source-file mode, only this loader can find the class.
        Thread.currentThread().setContextClassLoader(SpringListener.class.getClassLoader());
        new AnnotationConfigApplicationContext(SpringListener.class);
        System.in.read();
        Runtime.getRuntime().halt(0);
    }

    @RetryableTopic(attempts = "3", backoff = @Backoff(100), autoCreateTopics = "false",
        autoStartDltHandler = "false", exclude = IllegalArgumentException.class)
    @KafkaListener(topics = "${topic}", groupId = "${topic}-spring")
    public void listen(byte[] value) {
        if (value[0] == '!') {
            throw new IllegalArgumentException("No such vendor");
        }
        throw new IllegalStateException("The ledger is closed");
    }

    @Bean
    ConcurrentKafkaListenerContainerFactory<byte[], byte[]> kafkaListenerContainerFactory() {
        var factory = new ConcurrentKafkaListenerContainerFactory<byte[], byte[]>();
        Map<String, Object> settings =
            Map.of("bootstrap.servers", System.getProperty("address"), "auto.offset.reset", "earliest");
        var bytes = new ByteArrayDeserializer();
        factory.setConsumerFactory(new DefaultKafkaConsumerFactory<>(settings, bytes, bytes));
        factory.getContainerProperties().setPollTimeout(100);
        return factory;
    }

    @Bean
    KafkaTemplate<byte[], byte[]> defaultRetryTopicKafkaTemplate() {
        Map<String, Object> settings = Map.of("bootstrap.servers", System.getProperty("address"));
        var bytes = new ByteArraySerializer();
        return new KafkaTemplate<>(new DefaultKafkaProducerFactory<>(settings, bytes, bytes));
    }

    @Bean
    ThreadPoolTaskScheduler taskScheduler() {
        return new ThreadPoolTaskScheduler();
    }
}
