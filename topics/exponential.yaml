# One level whose delay doubles with each retry: 100, 200 and 400 ms.
group: exponential-service
topics: [exponential]

initial_delay: 100ms
backoff_multiple: 2
retry_levels:
  - {level: 1, max_attempts: 3, enable_jitter: false}

# Recommended: during an outage or a bad deploy, records wait and keep their retries.
