# REPOSITORY=/path/to/repository SHORTLIST_TOKEN=... docker compose --file serving/deploy/compose.yaml up
name: shortlist

services:
  shortlist:
    build:
      context: ../..
      dockerfile: serving/deploy/Dockerfile
    image: shortlist
    command: [shortlist, serve, /models, --host=0.0.0.0]
    environment:
      SHORTLIST_TOKEN: ${SHORTLIST_TOKEN:?set SHORTLIST_TOKEN to a secret}
    ports:
      - 127.0.0.1:8001:8001
      - 127.0.0.1:8002:8002
    volumes:
      - type: bind
        source: ${REPOSITORY:?set REPOSITORY to the absolute path of a published repository}
        target: /models
        read_only: true
      # The server's private copy of each loaded version.
      - type: volume
        target: /tmp
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    stop_grace_period: 45s
