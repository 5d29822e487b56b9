# A trial on one machine: nothing in it is replicated, or kept after `down`.
# docs/operating/installation.md has its addresses.
x-inphase: &inphase
  build: { context: .., dockerfile: docker/Dockerfile }
  depends_on: [kafka]
  restart: unless-stopped

x-instance: &instance
  <<: *inphase
  command: [run, /etc/inphase/plant.toml, --tasks, "2"]
  volumes: ["./plant.toml:/etc/inphase/plant.toml:ro"]
  stop_grace_period: 30s

x-settings: &settings
  INPHASE_BROKERS: kafka:19092
  INPHASE_SCHEMA_REGISTRY: http://registry:8081
  INPHASE_API_TOKEN: inphase

services:
  kafka:
    image: apache/kafka:4.2.2
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://kafka:19092,OUTSIDE://0.0.0.0:9092,CONTROLLER://kafka:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0

  registry:
    image: confluentinc/cp-schema-registry:8.0.0
    depends_on: [kafka]
    restart: unless-stopped
    ports: ["127.0.0.1:8081:8081"]
    environment:
      SCHEMA_REGISTRY_HOST_NAME: registry
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8081
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: kafka:19092

  generator:
    <<: *inphase
    command: [demo, --feed, "kafka:19092"]
    healthcheck: { disable: true }

  inphase-1:
    <<: *instance
    ports: ["127.0.0.1:9464:9464"]
    environment: { <<: *settings, INPHASE_INSTANCE_ID: one, INPHASE_ADVERTISE: "inphase-1:9464" }

  inphase-2:
    <<: *instance
    environment: { <<: *settings, INPHASE_INSTANCE_ID: two, INPHASE_ADVERTISE: "inphase-2:9464" }

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../grafana/rules.yml:/etc/prometheus/rules.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    depends_on: [prometheus]
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/inphase.json
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/etc/grafana/dashboards:ro
