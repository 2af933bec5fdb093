# It answers HTTP on a published port and writes nothing, so tugd swaps it without a gap. Nothing here says so.
services:
  web:
    image: ${IMAGE}
    init: true
    restart: unless-stopped
    command: [sh, -c, 'echo "$$VERSION" >/tmp/index.html; exec httpd -f -h /tmp']
    environment:
      VERSION: ${VERSION}
    ports:
      - 127.0.0.1:${PORT}:80
