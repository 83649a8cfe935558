# main.py loads this file. Run the application from this directory:
#   DATABASE_URL=postgresql://USER@HOST/DATABASE REDRIVE_BOOTSTRAP_SERVERS=HOST:PORT uvicorn main:app
group: payments-api
topics: [payments]
handler: payments:handle
# The pool has ten connections, so this leaves two for web requests.
concurrency: 8
timeout: 30s
