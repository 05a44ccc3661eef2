# Untested: the project's tests have no container engine.
# The container listens beyond its own loopback, so it needs a token before it will start:
#   docker compose -f deploy/compose.yaml run --rm lockstep token create --role admin
#   docker compose -f deploy/compose.yaml up -d
services:
  lockstep:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["data:/var/lib/lockstep"]
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 90s
volumes:
  data:
