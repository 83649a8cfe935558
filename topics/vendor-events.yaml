# The default ladder, written out in full: one attempt and 10 retries over about 72 minutes.
#   redrive run HANDLER -c topics/vendor-events.yaml -b HOST:PORT
group: vendor-service
topics: [vendor-events]

max_retries: 10
max_delay: 30m
backoff_multiple: 1.0
dlq_topic_suffix: dlq
retry_levels:
  - {level: 1, delay: 1s,  max_attempts: 3, topic_suffix: retry-fast,      enable_jitter: true, jitter_percent: 0.1, circuit_breaker: false}
  - {level: 2, delay: 30s, max_attempts: 3, topic_suffix: retry-medium,    enable_jitter: true, jitter_percent: 0.2, circuit_breaker: false}
  - {level: 3, delay: 5m,  max_attempts: 2, topic_suffix: retry-slow,      enable_jitter: true, jitter_percent: 0.3, circuit_breaker: true}
  - {level: 4, delay: 30m, max_attempts: 2, topic_suffix: retry-very-slow, enable_jitter: true, jitter_percent: 0.5, circuit_breaker: true}
breaker: {adaptive: true, threshold: 10, reset_timeout: 30s, main: false}
