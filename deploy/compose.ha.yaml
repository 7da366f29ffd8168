# Three NATS servers with replicated streams, and two of each service:
#
#   docker compose -f deploy/compose.yaml -f deploy/compose.ha.yaml up --build --wait
#
# This setup uses separate volumes, because the streams of a single server cannot be moved into a NATS cluster.
x-client: &client
  NATS_URL: nats://nats:4222,nats://nats-2:4222,nats://nats-3:4222

x-service: &service
  scale: 2
  depends_on: [nats, nats-2, nats-3]
  environment:
    <<: *client
    EBB_REPLICAS: "3"

x-peers: &peers
  EBB_PEER_LISTEN: ":6222"
  EBB_PEERS: nats:6222,nats-2:6222,nats-3:6222

x-server: &server
  extends: {file: compose.yaml, service: nats}
  build: !reset null

services:
  nats:
    environment: {<<: *peers, EBB_NAME: nats-1}
    volumes: ["data-1:/data"]
  nats-2:
    <<: *server
    environment: {<<: *peers, EBB_NAME: nats-2}
    ports: !override ["127.0.0.1:${EBB_PORT_2:-4223}:4222"]
    volumes: ["data-2:/data"]
  nats-3:
    <<: *server
    environment: {<<: *peers, EBB_NAME: nats-3}
    ports: !override ["127.0.0.1:${EBB_PORT_3:-4224}:4222"]
    volumes: ["data-3:/data"]
  bridge: *service
  nodewatcher: *service
  jobwatcher: *service
  deadline: *service
  coordinator: *service
  steprunner: *service
  notifier: *service
  cli:
    environment: *client

volumes:
  data-1:
  data-2:
  data-3:
