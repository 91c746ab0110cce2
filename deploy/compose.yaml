# Redis, Postgres, two refreshers and a gateway on one machine:
#   POSTGRES_PASSWORD=... GATEWAY_TOKEN=$(openssl rand -hex 32) docker compose -f deploy/compose.yaml up --build
name: everwarm

x-refresher: &refresher
  build: {context: .., dockerfile: deploy/Dockerfile}
  environment:
    REDIS_URL: redis://redis:6379
    DATABASE_URL: postgres://postgres@postgres/postgres
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for Postgres}
  volumes:
    - ./everwarm.yaml:/etc/everwarm/everwarm.yaml:ro
  read_only: true

services:
  redis:
    image: redis:7
    command: [redis-server, --maxmemory-policy, noeviction]
    ports: ["127.0.0.1:6379:6379"]
    healthcheck: {test: [CMD, redis-cli, ping], interval: 2s}
    restart: unless-stopped

  postgres:
    image: postgres:15
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for Postgres}
    volumes:
      - ./schema.sql:/docker-entrypoint-initdb.d/schema.sql:ro
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1], interval: 2s, retries: 30}
    restart: unless-stopped

  feed-install:
    <<: *refresher
    command: [feed, install]
    depends_on:
      postgres: {condition: service_healthy}

  refresher:
    <<: *refresher
    deploy: {replicas: 2}
    restart: unless-stopped
    stop_grace_period: 30s
    depends_on:
      redis: {condition: service_healthy}
      feed-install: {condition: service_completed_successfully}

  gateway:
    <<: *refresher
    command: [gateway]
    environment:
      REDIS_URL: redis://redis:6379
      GATEWAY_TOKEN: ${GATEWAY_TOKEN:?choose a token of at least 32 characters}
    ports: ["127.0.0.1:8480:8480"]
    restart: unless-stopped
    stop_grace_period: 30s
    depends_on:
      redis: {condition: service_healthy}
