import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/**
 * What the Java peers share. Times the records from the end of the warm-up to the count-th, then halts.
 *
 * <p>The warm-up lasts until the warmup-th record and for 6 s from the first, for the JIT's sake, but ends at
 * half of the count. A slow peer's warm-up is cut short after 15 s, and its run after 8 s unless the work is
 * "lateness".
 */
final class Meter {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final long SHORTEST_WARMUP = 6, LONGEST_WARMUP = 15, LONGEST_RUN = 8;

    final JsonNode spec;
    final String work;
    private final long count, warmup;
    private final List<Long> lateness = new ArrayList<>();
    private long finished, began, startedAt, startedWith;

    Meter(String json) {
        spec = parse(json.getBytes());
        work = spec.get("work").asText();
        count = spec.get("count").asLong();
        warmup = spec.get("warmup").asLong();
    }

    static JsonNode parse(byte[] value) {
        try {
            return JSON.readTree(value);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static void sleep(long milliseconds) {
        try {
            Thread.sleep(milliseconds);
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    Map<String, Object> consumerSettings() {
        return new HashMap<>(Map.of(
            "bootstrap.servers", spec.get("address").asText(),
            "group.id", spec.get("group").asText(),
            "auto.offset.reset", "earliest",
            "enable.auto.commit", false,
            "enable.metrics.push", false));
    }

    synchronized void addLate(long milliseconds) {
        lateness.add(milliseconds);
        add(1);
    }

    synchronized void add(int records) {
        if (finished == 0) {
            began = System.nanoTime();
        }
        finished += records;
        if (startedWith == 0) {
            startIfWarm();
        } else if (finished >= count) {
            report();
        }
    }

    private void startIfWarm() {
        long now = System.nanoTime(), seconds = TimeUnit.NANOSECONDS.toSeconds(now - began);
        if (finished >= count / 2 || seconds >= (finished >= warmup ? SHORTEST_WARMUP : LONGEST_WARMUP)) {
            startedAt = now;
            startedWith = finished;
            if (!work.equals("lateness")) {
                CompletableFuture.delayedExecutor(LONGEST_RUN, TimeUnit.SECONDS).execute(this::report);
            }
        }
    }

    private synchronized void report() {
        double rate = (finished - startedWith) * 1e9 / (System.nanoTime() - startedAt);
        var more = work.equals("lateness") ? ", \"lateness_ms\": " + lateness : "";
        System.out.println("{\"rate\": " + rate + more + "}");
        System.out.flush();
        Runtime.getRuntime().halt(0);
    }
}
