# The gateway with its three stores. docs/deployment.md says how to start it. Only the gateway publishes a port.
name: rienda

services:
  gateway:
    build: .
    command: [serve, --host, 0.0.0.0, --workers, "2"]
    init: true
    restart: unless-stopped
    ports: ["127.0.0.1:4100:4100"]
    environment:
      RIENDA_SECRET: ${RIENDA_SECRET:?set it in .env, to at least 32 random characters}
      STORES_PASSWORD: &password ${STORES_PASSWORD:?set it in .env, to a random password}
      QDRANT_API_KEY: *password
      OPENAI_API_KEY:
      ANTHROPIC_API_KEY:
    volumes:
      - ./deploy:/etc/rienda:ro # the folder, since a mounted file misses an editor's saves
      - gateway:/data
    stop_grace_period: 45s # more than the drain's 30 s
    ulimits:
      nofile: 65536
    depends_on:
      redis: {condition: service_healthy}
      clickhouse: {condition: service_healthy}
      qdrant: {condition: service_started}

  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --maxmemory-policy, noeviction, --requirepass, *password]
    restart: unless-stopped
    environment:
      REDISCLI_AUTH: *password
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      retries: 30

  clickhouse:
    image: clickhouse/clickhouse-server:26.8
    restart: unless-stopped
    environment:
      CLICKHOUSE_DB: rienda
      CLICKHOUSE_USER: rienda
      CLICKHOUSE_PASSWORD: *password
    volumes: ["clickhouse:/var/lib/clickhouse"]
    ulimits:
      nofile: 262144
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://clickhouse:8123/ping"]
      interval: 2s
      retries: 60

  qdrant:
    image: qdrant/qdrant:v1.21.0
    restart: unless-stopped
    environment:
      QDRANT__SERVICE__API_KEY: *password
    volumes: ["qdrant:/qdrant/storage"]

volumes:
  gateway:
  redis:
  clickhouse:
  qdrant:
