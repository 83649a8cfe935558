# For a downstream system that can be away for hours: records wait in Kafka instead of climbing the ladder.
# The price is that ten transient failures in a row hold back healthy records too.
group: vendor-service
topics: [vendor-events]

breaker: {main: true}
retry_levels:
  - {level: 1, circuit_breaker: true}
  - {level: 2, circuit_breaker: true}
  - {level: 3, circuit_breaker: true}
  - {level: 4, circuit_breaker: true}
dlq:
  rate_limit: 10/s
