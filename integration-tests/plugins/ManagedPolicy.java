import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;
import org.apache.kafka.server.policy.CreateTopicPolicy;

/** Forbids `segment.bytes`, as MSK Serverless does, and any topic with `forbidden` in its name. */
public final class ManagedPolicy implements CreateTopicPolicy {
    @Override
    public void validate(RequestMetadata request) {
        // Kafka's own topics have the setting too.
        if (request.configs().containsKey("segment.bytes") && !request.topic().startsWith("__")) {
            throw new PolicyViolationException("segment.bytes is not yours to set");
        }
        if (request.topic().contains("forbidden")) {
            throw new PolicyViolationException("ask the platform team for this topic");
        }
    }

    @Override
    public void configure(Map<String, ?> settings) {}

    @Override
    public void close() {}
}
