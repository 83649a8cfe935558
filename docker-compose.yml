# A local stack for trying Redrive: docker compose up --build
# Only the console asks for a password, so every port is published on loopback only.
name: redrive

services:
  kafka:
    image: apache/kafka:4.1.0
    ports: ["127.0.0.1:9092:9094"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      # Containers and the host reach the broker under different names, so each gets a listener.
      KAFKA_LISTENERS: INSIDE://:9092,CONTROLLER://:9093,HOST://:9094
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  # Redrive creates its retry and dead-letter topics, but never a source topic.
  source-topic:
    image: apache/kafka:4.1.0
    entrypoint: [/opt/kafka/bin/kafka-topics.sh]
    command: --bootstrap-server kafka:9092 --create --if-not-exists --topic vendor-events --partitions 3
    depends_on:
      kafka: {condition: service_healthy}

  redis:
    image: redis:7.4-alpine
    ports: ["127.0.0.1:6379:6379"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 15

  service:
    build: .
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    command: [run]
    working_dir: /app/example
    ports: ["127.0.0.1:8080:8080"]
    environment:
      REDRIVE_BOOTSTRAP_SERVERS: kafka:9092
      REDRIVE_IDEMPOTENCY__REDIS_URL: redis://redis:6379/0
      REDRIVE_LISTEN: 0.0.0.0:8080
      LEDGER_PATH: /app/spool/ledger.db
    volumes:
      - ./examples/procurement:/app/example:ro
      - ledger:/app/spool
    # Shutdown takes up to shutdown_timeout + 4 s. By default, Compose would kill the service after 10 s.
    stop_grace_period: 35s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as http; http.urlopen('http://127.0.0.1:8080/readyz')"]
      interval: 5s
      start_period: 60s
    depends_on:
      source-topic: {condition: service_completed_successfully}
      redis: {condition: service_healthy}

  # To start the console too:
  #   export REDRIVE_CONSOLE_TOKEN=$(openssl rand -hex 16); docker compose --profile console up --build
  console:
    profiles: [console]
    build: .
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    command: [console, --listen, "0.0.0.0:8070"]
    working_dir: /app/example
    ports: ["127.0.0.1:8070:8070"]
    environment:
      REDRIVE_BOOTSTRAP_SERVERS: kafka:9092
      REDRIVE_CONSOLE_TOKEN: ${REDRIVE_CONSOLE_TOKEN:-}
    volumes:
      - ./examples/procurement:/app/example:ro
    depends_on:
      source-topic: {condition: service_completed_successfully}

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./compose/alerts.yml:/etc/prometheus/alerts.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/redrive.json
    volumes:
      - ./compose/grafana:/etc/grafana/provisioning:ro
      - ./helm/redrive/files/dashboard.json:/var/lib/grafana/dashboards/redrive.json:ro
    depends_on: [prometheus]

volumes:
  ledger:
