# The default ladder and breakers, which ride out an outage, with a limit on how fast dead letters are written.
group: vendor-service
topics: [vendor-events]

dlq:
  rate_limit: 10/s
