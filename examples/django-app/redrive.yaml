# Run the service from this directory:
#   DJANGO_SETTINGS_MODULE=shop.settings redrive run -b HOST:PORT
group: shop
topics: [payments]
handler: payments.handlers:handle
integrations: [django, sentry]
# Each of these threads has a database connection of its own.
concurrency: 8
timeout: 30s
