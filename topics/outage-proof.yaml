# For a downstream system that can be unavailable for hours. Records wait in Kafka and do not use up their
# retries. The drawback is that ten transient failures in a row also delay healthy records.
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
