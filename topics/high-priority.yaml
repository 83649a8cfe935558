# For work that someone is waiting on: one attempt and 10 retries within about half a minute.
group: high-priority-service
topics: [high-priority]

retry_levels:
  - {level: 1, delay: 500ms, max_attempts: 5}
  - {level: 2, delay: 5s,    max_attempts: 5}

# Recommended: during an outage or a bad deploy, records wait and keep their retries.
