# This service needs no code. It posts each event to an endpoint, and appends the event to a file if every
# attempt fails. Run it from this directory:
#   SEARCH_URL=http://HOST:PORT/ingest SEARCH_TOKEN=... redrive run -c redrive.yaml -b HOST:PORT
group: vendor-search
topics: [vendor-events]
handlers:
  search:
    url: ${SEARCH_URL}
    headers:
      Authorization: Bearer ${SEARCH_TOKEN}
    max_retries: 3
    fallback:
      file: spool/search.jsonl
