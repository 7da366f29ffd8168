# This file runs each of ebb's processes in a container. By default they drain a simulated cluster.
#
#   docker compose -f deploy/compose.yaml up --build --wait
#   docker compose -f deploy/compose.yaml run --rm cli drain node-1
#
# The live page is at http://localhost:8080. Log in as observer, whose password 'ebb password observer' prints in the container nats.
# docs/install.md has the variables, and the override files.
name: ebb

x-container: &container
  image: ${EBB_IMAGE:-ebb}
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["secrets:/secrets:ro"]

x-environment: &environment
  NATS_URL: nats://nats:4222
  EBB_SECRETS: /secrets
  EBB_HTTP: ":8080"
  EBB_LOG_LEVEL: ${EBB_LOG_LEVEL:-info}

x-process: &process
  <<: *container
  environment: *environment
  restart: unless-stopped
  healthcheck:
    test: [CMD, /ebb, ready]
    interval: 2s
    start_period: 1m
    # This is long enough for NATS to elect another server.
    retries: 15
  logging:
    driver: json-file
    options: {max-size: 10m, max-file: "3"}

x-service: &service
  <<: *process
  # The services can start in any order. The dependency makes them stop before NATS, so that they can release their leases.
  depends_on: [nats]

services:
  nats:
    <<: *process
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args:
        GO_IMAGE: ${GO_IMAGE:-golang:1.26}
    command: [serve, nats, --listen, ":4222", --data, /data]
    environment:
      <<: *environment
      # Any process can serve the live page. This one does, because it never has a second copy to compete for the port.
      EBB_PAGE_HOSTS: localhost,127.0.0.1
      # With EBB_API=true, the same port has the HTTP API.
      EBB_API:
    ports: ["127.0.0.1:${EBB_PORT:-4222}:4222", "127.0.0.1:${EBB_PAGE_PORT:-8080}:8080"]
    volumes: ["data:/data", "secrets:/secrets"]

  bridge:
    <<: *service
    command: [serve, bridge]
    environment:
      <<: *environment
      EBB_CLUSTER: ${EBB_CLUSTER:-sim}
      # Each of these is passed on if it is set.
      EBB_API_RATE:
      EBB_ADOPT_CLUSTER:
      EBB_SIM_NODES:
      EBB_SIM_ALLOCS_PER_NODE:
      EBB_SIM_START_DELAY:
      NOMAD_ADDR:
      NOMAD_TOKEN:
      NOMAD_REGION:

  nodewatcher:
    <<: *service
    command: [serve, nodewatcher]

  jobwatcher:
    <<: *service
    command: [serve, jobwatcher]

  deadline:
    <<: *service
    command: [serve, deadline]

  coordinator:
    <<: *service
    command: [serve, coordinator]

  steprunner:
    <<: *service
    command: [serve, steprunner]

  notifier:
    <<: *service
    command: [serve, notifier]

  # This service runs the command line, logged in as the operator.
  cli:
    <<: *container
    profiles: [cli]
    environment: *environment
    logging: {driver: none}

volumes:
  data:
  secrets:
