# deploy/make-secrets.sh .env && docker compose up --build --wait
name: faceline

x-settings: &settings
  FACELINE_REDIS_URL: redis://:${FACELINE_REDIS_PASSWORD:?run deploy/make-secrets.sh .env}@redis:6379/0
  FACELINE_S3_ENDPOINT: http://store:9000
  FACELINE_S3_ACCESS_KEY: ${FACELINE_S3_ACCESS_KEY:?run deploy/make-secrets.sh .env}
  FACELINE_S3_SECRET_KEY: ${FACELINE_S3_SECRET_KEY:?run deploy/make-secrets.sh .env}
  # Optional: passed on if .env sets them.
  FACELINE_NAMESPACE:
  FACELINE_RECIPE:
  FACELINE_PHOTO_TIMEOUT:
  FACELINE_SOURCE_S3_ENDPOINT:
  FACELINE_SOURCE_S3_REGION:
  FACELINE_SOURCE_S3_ACCESS_KEY:
  FACELINE_SOURCE_S3_SECRET_KEY:
  FACELINE_SOURCE_S3_BUCKETS:

x-service: &service
  restart: unless-stopped
  security_opt: [no-new-privileges:true]

x-faceline: &faceline
  <<: *service
  build: {context: ., dockerfile: deploy/Dockerfile}
  init: true
  cap_drop: [ALL]
  depends_on: &servers
    redis: {condition: service_healthy}
    store: {condition: service_healthy}

x-worker: &worker
  <<: *faceline
  environment: *settings
  healthcheck:
    test: [CMD, faceline, doctor, --here]
    interval: 30s
    timeout: 20s
    start_period: 60s

services:
  redis:
    <<: *service
    image: redis:8-alpine
    user: redis
    # Configured through stdin, because other users can read a command line. Redis needs no persistence.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<END
        bind 0.0.0.0
        port 6379
        requirepass $$REDISCLI_AUTH
        save ""
        END
    environment:
      REDISCLI_AUTH: ${FACELINE_REDIS_PASSWORD:?run deploy/make-secrets.sh .env}
    healthcheck:
      test: [CMD-SHELL, redis-cli -p 6379 ping | grep -q PONG]
      interval: 5s

  store:
    <<: *service
    image: pgsty/silo:RELEASE.2026-08-06T00-00-00Z  # A maintained fork of MinIO.
    command: [server, --quiet, --address, "0.0.0.0:9000", /data]
    environment:
      MINIO_ROOT_USER: ${FACELINE_S3_ACCESS_KEY:?run deploy/make-secrets.sh .env}
      MINIO_ROOT_PASSWORD: ${FACELINE_S3_SECRET_KEY:?run deploy/make-secrets.sh .env}
      MINIO_FS_OSYNC: "on"  # A write is on disk before it is acknowledged.
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
      MINIO_API_DELETE_CLEANUP_INTERVAL: 2s  # Until then, erased objects stay in the trash.
      MINIO_NOTIFY_REDIS_ENABLE_FACELINE: "on"
      MINIO_NOTIFY_REDIS_ADDRESS_FACELINE: redis:6379
      MINIO_NOTIFY_REDIS_PASSWORD_FACELINE: ${FACELINE_REDIS_PASSWORD:?run deploy/make-secrets.sh .env}
      MINIO_NOTIFY_REDIS_KEY_FACELINE: faceline:${FACELINE_NAMESPACE:-}inbox-events
      MINIO_NOTIFY_REDIS_FORMAT_FACELINE: access
    volumes: [objects:/data]
    ports: ["127.0.0.1:${FACELINE_S3_PORT:-9000}:9000"]
    depends_on:
      redis: {condition: service_healthy}
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:9000/minio/health/cluster"]
      interval: 5s
      start_period: 30s

  # The catalog. The indexer rebuilds it from the store, so it needs no backup.
  postgres:
    <<: *service
    image: postgres:17-alpine
    user: postgres
    environment:
      POSTGRES_USER: faceline
      POSTGRES_PASSWORD: ${FACELINE_POSTGRES_PASSWORD:?run deploy/make-secrets.sh .env}
    volumes: [catalog:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, faceline]
      interval: 5s

  # Also the console, the inbox's intake, the reconciler and the indexer.
  api:
    <<: *faceline
    command: [serve, --host, 0.0.0.0, --port, "8787"]
    environment:
      <<: *settings
      FACELINE_API_KEY: ${FACELINE_API_KEY:?run deploy/make-secrets.sh .env}
      FACELINE_WEBHOOK_SECRET: ${FACELINE_WEBHOOK_SECRET:?run deploy/make-secrets.sh .env}
      FACELINE_CATALOG_URL: ${FACELINE_CATALOG_URL-postgresql://faceline:${FACELINE_POSTGRES_PASSWORD}@postgres:5432/faceline}
      FACELINE_WEBHOOK_HOSTS:
      FACELINE_INBOX_WEBHOOK:
      FACELINE_MAX_UPLOAD_BYTES:
    depends_on:
      <<: *servers
      postgres: {condition: service_healthy}
    volumes: [api-home:/var/lib/faceline]  # Saves fetching the catalog's vector segments again.
    ports: ["127.0.0.1:${FACELINE_PORT:-8787}:8787"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/healthz')"]
      interval: 10s
      timeout: 10s
      start_period: 60s

  # One process to a container: docker compose up --scale segment=4
  segment:
    <<: *worker
    command: [worker, --stages, segment, --workers, "1"]
  candidates:
    <<: *worker
    command: [worker, --stages, candidates, --workers, "1"]
  select:
    <<: *worker
    command: [worker, --stages, select, --workers, "1"]
  recognise-0:
    <<: *worker
    command: [worker, --stages, recognise, --shards, 0/2, --workers, "1"]
  recognise-1:
    <<: *worker
    command: [worker, --stages, recognise, --shards, 1/2, --workers, "1"]

volumes:
  api-home:
  catalog:
  objects:
