services:
  web:
    image: ${IMAGE}
    init: true
    restart: unless-stopped
    command: [sh, /site/serve.sh]
    environment:
      GREETING: ${GREETING}
      API_TOKEN: ${API_TOKEN}
    ports:
      - 127.0.0.1:${PORT}:80
    volumes:
      - ./site:/site:ro
      - ./data:/data
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, http://127.0.0.1/]
      interval: 2s
      retries: 5
