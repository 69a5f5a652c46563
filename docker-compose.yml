# One machine's stack. Put FRESHREC_API_KEY, POSTGRES_PASSWORD and any other setting in .env; see docs/how-to/deploy.md.
name: freshrec

# These win over .env.
x-environment: &environment
  FRESHREC_DB: postgresql://freshrec@postgres/freshrec
  # Beside the URL, so that it needs no escaping.
  PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
  FRESHREC_BROKERS: kafka:19092
  FRESHREC_TOPIC: ${FRESHREC_TOPIC:-events}
  FRESHREC_WINDOW: ${FRESHREC_WINDOW:-1h}

x-freshrec: &freshrec
  build: .
  init: true
  restart: unless-stopped
  env_file: [{path: .env, required: false}]
  environment: *environment
  depends_on: &migrated
    migrate: {condition: service_completed_successfully}

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      CLUSTER_ID: ZnJlc2hyZWMtY29tcG9zZQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: 4
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

  postgres:
    image: postgres:18
    restart: unless-stopped
    shm_size: 256mb
    ports: ["127.0.0.1:5432:5432"]
    # The image keeps its data in a folder for each major release, and refuses a volume that has only an older one's.
    volumes: ["postgres:/var/lib/postgresql"]
    environment:
      POSTGRES_USER: freshrec
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    healthcheck:
      # Over TCP: the temporary server that sets up a new volume listens on its socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, freshrec]
      interval: 5s
      start_period: 60s

  migrate:
    <<: *freshrec
    command: [migrate]
    restart: "no"
    depends_on:
      postgres: {condition: service_healthy}

  consume:
    <<: *freshrec
    command: [consume]
    depends_on:
      <<: *migrated
      kafka: {condition: service_healthy}

  schedule:
    <<: *freshrec
    command: [schedule]

  serve:
    <<: *freshrec
    command: [serve, --host, 0.0.0.0, --port, "8000"]
    ports: ["127.0.0.1:8000:8000"]
    environment:
      <<: *environment
      FRESHREC_API_KEY: ${FRESHREC_API_KEY:?Set FRESHREC_API_KEY}
    healthcheck:
      # Not /readyz, which is for load balancers: `up --wait` has to finish on an empty store.
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/healthz', timeout=3)"]
      interval: 10s
      start_period: 60s

volumes:
  kafka:
  postgres:
