# `enactor serve` with its journal in PostgreSQL. See docs/guides/deploy.md.
services:
  enactor:
    build:
      context: .
      args:
        BASE: ${BASE_IMAGE:-python:3.13-slim}
    image: ${ENACTOR_IMAGE:-enactor}
    command: [serve, --host, 0.0.0.0, --tools, tools.py]
    env_file: .env # ENACTOR_API_KEY, and the keys of the model and the tools
    environment:
      ENACTOR_JOURNAL: postgresql://enactor@db/enactor
      PGPASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    volumes:
      - ./app:/app:ro
    ports:
      - 127.0.0.1:8400:8400 # for a proxy with TLS
    depends_on:
      db:
        condition: service_healthy
    init: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    stop_grace_period: 90s # `drain_seconds`, and then the `timeout` of a tool in flight
    restart: unless-stopped

  db:
    image: ${POSTGRES_IMAGE:-postgres:17}
    user: postgres
    environment:
      POSTGRES_USER: enactor
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD in .env}
    volumes:
      - journal:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, enactor]
      interval: 5s
      start_period: 60s
    cap_drop: [ALL]
    security_opt: [no-new-privileges]
    restart: unless-stopped

volumes:
  journal:
