# The detector as a server, on port 8000 of this machine. Name one service:
#   POINTPILLARS_TOKEN=... docker compose -f docker/compose.yaml up cpu
name: pointpillars

x-server: &server
  # Inside the container it listens to all. `ports` decides who can reach it.
  command: [serve, --host, 0.0.0.0]
  ports: ["${POINTPILLARS_ADDRESS:-127.0.0.1}:${POINTPILLARS_PORT:-8000}:8000"]
  environment:
    POINTPILLARS_TOKEN: ${POINTPILLARS_TOKEN:?choose the bearer token that clients must give}
  volumes: [cache:/cache]
  read_only: true
  restart: unless-stopped
  stop_grace_period: 1m # accepted scans are finished first
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - import urllib.request as web; web.urlopen("http://127.0.0.1:8000/v2/health/ready")
    interval: 10s
    start_period: 5m # the first start builds the engines

services:
  cpu:
    <<: *server
    profiles: [cpu]
    image: pointpillars:cpu
    build: { context: .., dockerfile: docker/Dockerfile, target: cpu }

  gpu:
    <<: *server
    profiles: [gpu]
    image: pointpillars:gpu
    build: { context: .., dockerfile: docker/Dockerfile, target: gpu }
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

volumes:
  cache:
