# Run the service from this directory:
#   redrive run -c redrive.yaml -b HOST:PORT
group: procurement
topics: [vendor-events]
handler: procurement:handle
lifespan: procurement:lifespan
timeout: 30s
