# For work that is costly to repeat: 1 + 4 calls over about four minutes.
group: batch-service
topics: [batch]

retry_levels:
  - {level: 1, delay: 5s, max_attempts: 2}
  - {level: 2, delay: 2m, max_attempts: 2}
