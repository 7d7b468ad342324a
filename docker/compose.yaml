# A chief, two servers and two workers on the CPU, training on generated clicks:
#
#   export HOTROW_TOKEN=$(openssl rand -hex 16)
#   mkdir -p run && docker compose -f docker/compose.yaml up
#
# `--scale worker=4` adds workers while it runs.
name: hotrow

x-process: &process
  image: hotrow:cpu
  build: { context: .., dockerfile: docker/cpu.Dockerfile }
  init: true
  restart: on-failure:10
  stop_grace_period: 2m
  secrets: [token]
  environment:
    HOTROW_TOKEN_FILE: /run/secrets/token
  # User 1000 must be able to write there.
  volumes: [../run:/checkpoints]
  entrypoint:
    - hotrow
    - train
    - --generate=10000000
    - --chief=chief:7000
    - --servers=2
    - --workers=2
    - --checkpoint-dir=/checkpoints
    - --checkpoint-minutes=1
    - --metrics=0.0.0.0:9100

services:
  chief:
    <<: *process
    command: [--role=chief]
  server-0:
    <<: *process
    command: [--role=server, --index=0]
  server-1:
    <<: *process
    command: [--role=server, --index=1]
  worker:
    <<: *process
    command: [--role=worker]
    deploy: { replicas: 2 }

secrets:
  token: { environment: HOTROW_TOKEN }
