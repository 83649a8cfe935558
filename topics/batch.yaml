# For work that is expensive to repeat: one attempt and 4 retries over about four minutes.
group: batch-service
topics: [batch]

retry_levels:
  - {level: 1, delay: 5s, max_attempts: 2}
  - {level: 2, delay: 2m, max_attempts: 2}

# Recommended: during an outage or a bad deploy, records wait and keep their retries.
