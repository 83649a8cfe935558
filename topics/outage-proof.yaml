# For a downstream system that can be unavailable for hours. While nothing succeeds, records wait in Kafka and
# keep their retries. A run of bad records does not hold back the healthy ones behind it.
group: vendor-service
topics: [vendor-events]

breaker: {adaptive: true}
dlq:
  rate_limit: 10/s
