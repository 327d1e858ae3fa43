# Kafka, Redis, Triton and workers on one machine. See docs/docker.md.
name: riskstream

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    stop_grace_period: 30s
    ports:
      - "127.0.0.1:${RISKSTREAM_KAFKA_PORT:-9092}:9092"
    environment:
      # Fixed, because the volume is formatted with it.
      CLUSTER_ID: cmlza3N0cmVhbS1rYWZrYQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      # Clients reconnect to the advertised address, so containers and the host each need one.
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:${RISKSTREAM_KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_NUM_PARTITIONS: 6
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
    volumes:
      - kafka:/var/lib/kafka/data
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      retries: 4
      start_period: 60s

  redis:
    image: redis:8.8
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --save, "", --maxmemory-policy, noeviction]
    ports:
      - "127.0.0.1:${RISKSTREAM_REDIS_PORT:-6379}:6379"
    volumes:
      - redis:/data
    healthcheck:
      # Only PONG counts: while Redis reads its append-only file it answers with an error.
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s
      timeout: 3s
      retries: 5
      start_period: 120s

  triton:
    image: nvcr.io/nvidia/tritonserver:25.06-py3
    restart: unless-stopped
    # The repository stays empty: workers upload their models over gRPC.
    command:
      - tritonserver
      - --model-repository=/models
      - --model-control-mode=explicit
      - --disable-auto-complete-config
      - --exit-timeout-secs=5
      - --rate-limit=execution_count
    ports:
      - "127.0.0.1:${RISKSTREAM_TRITON_PORT:-8001}:8001"
    volumes:
      - triton:/models
    healthcheck:
      # Liveness, since readiness also depends on models, which only a started worker can load.
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8000/v2/health/live"]
      interval: 5s
      timeout: 3s
      retries: 5
      start_period: 60s

  worker:
    build: .
    restart: unless-stopped
    stop_grace_period: 30s
    init: true
    user: "${RISKSTREAM_UID:-1000}:${RISKSTREAM_GID:-1000}"
    command: [worker, --heartbeat-file, /tmp/heartbeat]
    environment:
      RISKSTREAM_KAFKA: kafka:19092
      RISKSTREAM_REDIS: redis:6379
      RISKSTREAM_TRITON: triton:8001
    volumes:
      - type: bind
        source: ${RISKSTREAM_PROJECT:-./project}
        target: /project
        bind:
          # Docker would make a missing folder as root, and the worker could not write to it.
          create_host_path: false
    depends_on:
      kafka: {condition: service_healthy}
      redis: {condition: service_healthy}
      triton: {condition: service_healthy}
    healthcheck:
      test: [CMD-SHELL, "find /tmp/heartbeat -newermt '60 seconds ago' | grep -q ."]
      interval: 10s
      timeout: 3s
      retries: 3
      start_period: 60s

volumes:
  kafka:
  redis:
  triton:
