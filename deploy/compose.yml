# Untried: this has not been run on a Docker engine. For one machine, and not for production.
name: berth

services:
  berth:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    # berth waits for both by itself.
    depends_on: [kafka, postgres]
    environment:
      BERTH_BROKERS: kafka:19092
      BERTH_DATABASE: postgres://berth:berth@postgres/shop
    # The folder, and not its files, so that the host sees those that are renamed into it.
    volumes: ["${PROJECT:-..}:/srv/berth:ro"]
    ports: ["127.0.0.1:9464:9464"]
    stop_grace_period: 35s

  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: OUTSIDE://:9092,INSIDE://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: OUTSIDE://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: OUTSIDE:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_NUM_PARTITIONS: 3
    ports: ["127.0.0.1:9092:9092"]

  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: berth
      POSTGRES_PASSWORD: berth
      POSTGRES_DB: shop
    ports: ["127.0.0.1:5432:5432"]
